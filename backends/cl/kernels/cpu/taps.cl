{# Depthwise sums `tap_sum0`... of `span` neighbouring outputs, for one vector of channels.

   They share each vector that is loaded: `reach` pairs a place in the line with the outputs that
   use it, and through which tap. Bytes are multiplied as floats, in which their sums are exact. #}
{% set vector = products ~ (width if width > 1 else "") %}

{% macro start() %}
{% if tap_zeros is defined %}
const {{ vector }} tap_zero = {{ tap_zeros.load("channel", width=width, to=products) }};
{% endif %}
{% for x in range(span) %}
{{ vector }} tap_sum{{ x }} = 0;
{% endfor %}
{% endmacro %}

{# One line of the window, from `from_x` on. The caller gives the value at a place in it. #}
{% macro line(first_tap) %}
{% for tap in range(line_taps) %}
const {{ vector }} tap{{ tap }} = {{ taps.load("%s + %d" % (first_tap, tap), "channel", width=width, to=products) }}
    {{- " - tap_zero" if tap_zeros is defined }};
{% endfor %}
{% for place, uses in reach %}
if ((uint)(from_x + {{ place }}) < (uint)input_x) {
    const {{ vector }} value = {{ caller(place) | trim }};
  {% for x, tap in uses %}
    tap_sum{{ x }} += value * tap{{ tap }};
  {% endfor %}
}
{% endfor %}
{% endmacro %}

{% macro finish(first_pixel, count) %}
const {{ vector }} tap_sums[] = { {% for x in range(span) %}tap_sum{{ x }}, {% endfor %} };
{{ "#pragma unroll" if result.statements | length <= 4 else "#pragma nounroll" }}
for (int x = 0; x < {{ span }}; x++)
    if (x < {{ count }})
        {{ result.store("tap_sums[x]" if products == result.source else "convert_%s$(tap_sums[x])" % result.source,
                        first_pixel ~ " + x", "channel", width=width) }}
{% endmacro %}
