{# What the two Winograd transforms share. Each is `matrix` along one axis and then the other. #}

{# The sum of a row of the matrix times the values that `name % index` names. #}
{% macro combine(row, name) -%}
{% for factor in row %}{% if factor %} + {{ "%.9e" % factor }}f * {{ name % loop.index0 }}{% endif %}{% endfor %}
{%- endmacro %}

{% macro locate() %}
const int tile = first + index, batch = tile / across / down;
const int top = tile / across % down * {{ size }}, left = tile % across * {{ size }};
{% endmacro %}
