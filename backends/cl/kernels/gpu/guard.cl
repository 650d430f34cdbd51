{# Makes `name`, the attention at `column` of `batch`, what it would be if a softmax of NaN had been
   zeros: 0, or NaN where a value is not finite. Few queries need it, so its loop can be slow. #}
{% macro guard(name, column, width) %}
  {% if guarded %}
    {% set w = width if width > 1 else "" %}
    if ({{ "any" if w }}({{ name }} != {{ name }})) {
        float{{ w }} unweighted = 0.0f;
        #pragma unroll 1
        for (int each = 0; each < keys; each++)
            unweighted += 0.0f * {{ value.load("batch", "each", column, width=width) }};
        {{ name }} = {{ name }} != {{ name }} ? unweighted : {{ name }};
    }
  {% endif %}
{% endmacro %}
