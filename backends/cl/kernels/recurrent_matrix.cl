{# A weight matrix times vectors, for the recurrent kernels.
 #
 # A matrix is panels of `width` rows, and is read as [panel, column, lane]. Sums are of the stored
 # weights less their zero points: a quantized matrix's scales are applied by whoever reads them.
 #}
{% macro vector(m) %}{{ sum }}{{ m.width if m.width > 1 }}{% endmacro %}

{% macro weight(m) %}
{% set loaded = m.access.load("panel", "k", 0, width=m.width, to=sum) %}
{% if not m.shifted %}{{ loaded }}
{% elif m.width > 1 %}({{ loaded }} - convert_{{ vector(m) }}(vload{{ m.width }}(panel, {{ m.name }}_zeros)))
{% else %}({{ loaded }} - {{ m.name }}_zeros[panel])
{% endif %}
{% endmacro %}

{% macro keep(m, total, into) %}
{% if m.width > 1 %}vstore{{ m.width }}({{ total }}, panel, {{ into }});
{% else %}({{ into }})[panel] = {{ total }};
{% endif %}
{% endmacro %}

{# The items of a work-group share the panels. Two sums hide the latency of an addition. #}
{% macro product(m, source, into) %}
for (int panel = ITEM; panel < {{ m.name }}_panels; panel += ITEMS) {
    {{ vector(m) }} even = 0, odd = 0;
    for (int k = 0; k < {{ m.name }}_depth; k++) {
        even += {{ weight(m) }} * {{ source }}[k];
        if (++k < {{ m.name }}_depth) odd += {{ weight(m) }} * {{ source }}[k];
    }
    {{ keep(m, "even + odd", into) }}
}
SYNC;
{% endmacro %}

{# A float sum as the real number that it stands for. #}
{% macro real(m, total, row) %}
({{ total }}{% if m.scaled %} * {{ m.name }}_scales[{{ row }}]{% endif %})
{% endmacro %}
