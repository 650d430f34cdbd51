{# The loops of a kernel whose output is rows of `columns` elements; see `workloads/sweep.py`. #}
{% set w = width if width > 1 else "" %}

{# Gives its body `row`. One index covers a vector of that row on a GPU, and many on a CPU. #}
{% macro each_row() %}
    FOR_EACH(index) {
        const int row = (uint)index / (uint)spans, part = index - row * spans;
{{ caller() }}
    }
{% endmacro %}

{# Gives its body `column`. A last vector that would not fit steps back over the one before. #}
{% macro each_column() %}
  {% if cpu %}
        for (int start = part * span, end = part + 1 < spans ? start + span : columns;
             start < end; start += {{ width }}) {
            const int column = min(start, columns - {{ width }});
  {% else %}
        {
            const int column = part * {{ width }};
  {% endif %}
{{ caller() }}
        }
{% endmacro %}

{# Splits `row` into `outer`, and `place0` and so on for the axes that have coordinates. #}
{% macro places(count) %}
        int outer = row;
  {% for axis in range(count) | reverse %}
        const int place{{ axis }} = (uint)outer % (uint)size{{ axis }};
        outer = (uint)outer / (uint)size{{ axis }};
  {% endfor %}
{% endmacro %}
