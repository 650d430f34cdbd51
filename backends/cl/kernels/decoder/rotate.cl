{# Declares `name`: `width` values of `source` from element `d` of the row at `at`, rotated if the
   kernel has the angles. A vector lies in one half of the rotated part, or holds whole pairs. #}
{% macro load_source(name, at, d, width) %}
  {% set vector, here = "float" ~ (width if width > 1 else ""), at + [d] %}
{{ vector }} {{ name }} = {{ source.load(*here, width=width) }};
  {% if cosines is defined %}
if ({{ d }} < rotated) {
    {% if interleaved and width > 1 %}
    const {{ vector }} partner = ({{ vector }})({% for lane in range(0, width, 2) %}-{{ name }}.s{{ lane + 1 }}, {{ name }}.s{{ lane }}{{ ", " if not loop.last }}{% endfor %});
    {% else %}
    const int apart = {{ 1 if interleaved else "rotated / 2" }};
    const bool leads = {{ "%s %% 2 == 0" % d if interleaved else "%s < apart" % d }};
    const int other = leads ? {{ d }} + apart : {{ d }} - apart;
    const {{ vector }} partner = (leads ? -1.0f : 1.0f) * {{ source.load(*(at + ["other"]), width=width) }};
    {% endif %}
    {{ name }} = {{ name }} * {{ cosines.load(*here, width=width) }} + partner * {{ sines.load(*here, width=width) }};
}
  {% endif %}
{% endmacro %}
