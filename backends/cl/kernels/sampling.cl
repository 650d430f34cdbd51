/* Resize and Pad: along some axes, a table says where in the input each output place comes from.
 *
 * Data and output are [outer, place0, place1, ..., column]. Each axis has a stretch of `table`
 * with the place below each sample, or -1 for the fill value. To interpolate, two more stretches
 * follow: the place above, and its share as a float's bits. The columns may have a table too.
 */
{% from "sweep.cl" import w, each_row, each_column, places with context %}
{% set type = result.source ~ w %}
{% set at = ["outer"] %}
{% for a in range(axes) %}{{ at.append("place%d" % a) or "" }}{% endfor %}

{% macro fetch(from, width) -%}
    {{ data.real(*from, width=width) if real else data.load(*from, width=width) }}
{%- endmacro %}

{% macro gathered(from, places) -%}
    ({{ type }})({% for lane in range(width) %}
      {% set place = places ~ (".s%x" % lane if width > 1 else "") %}
      {{ "%s < 0 ? (%s)%s : " % (place, result.source, fill) if fill }}{{ fetch(from + [place], 1) }}{{ "," if not loop.last }}
    {% endfor %})
{%- endmacro %}

{# The sample, given the coordinates that are settled so far. #}
{% macro sample(from) -%}
  {% set a = from | length - 1 %}
  {% if a < axes and linear %}
    ({{ sample(from + ["below%d" % a]) }} * (1.0f - share{{ a }}) + {{ sample(from + ["above%d" % a]) }} * share{{ a }})
  {%- elif a < axes %}
    {{ sample(from + ["below%d" % a]) }}
  {%- elif not maps_columns %}
    {{ fetch(from + ["column"], width) }}
  {%- elif linear %}
    ({{ gathered(from, "below") }} * (1.0f - share) + {{ gathered(from, "above") }} * share)
  {%- elif pads and width > 1 %}
    (below.s0 >= 0 && below.s{{ "%x" % (width - 1) }} - below.s0 == {{ width - 1 }}
        ? {{ data.unaligned.load(*(from + ["below.s0"]), width=width) }} : {{ gathered(from, "below") }})
  {%- else %}
    {{ gathered(from, "below") }}
  {%- endif %}
{%- endmacro %}

{% macro entries(at) -%}
    {{ "vload%d(0, table + %s)" % (width, at) if width > 1 else "table[%s]" % at }}
{%- endmacro %}

KERNEL {
    ARGUMENTS
{% call each_row() %}
        {{ places(axes) }}
        bool inside = true;
  {% for a in range(axes) %}
        const int below{{ a }} = table[start{{ a }} + place{{ a }}];
    {% if linear %}
        const int above{{ a }} = table[start{{ a }} + size{{ a }} + place{{ a }}];
        const float share{{ a }} = as_float(table[start{{ a }} + 2 * size{{ a }} + place{{ a }}]);
    {% elif fill %}
        inside &= below{{ a }} >= 0;
    {% endif %}
  {% endfor %}
  {% call each_column() %}
    {% if maps_columns %}
            const int{{ w }} below = {{ entries("start%d + column" % axes) }};
      {% if linear %}
            const int{{ w }} above = {{ entries("start%d + columns + column" % axes) }};
            const float{{ w }} share = as_float{{ w }}({{ entries("start%d + 2 * columns + column" % axes) }});
      {% endif %}
    {% endif %}
            {{ type }} value = ({{ result.source }}){{ fill or 0 }};
            if (inside) value = {{ sample(["outer"]) }};
            {{ result.store("value", *(at + ["column"]), width=width) }}
  {% endcall %}
{% endcall %}
}
