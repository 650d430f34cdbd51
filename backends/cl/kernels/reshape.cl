/* A copy between layouts of two shapes. Each side splits `row` among its own axes. */
{% from "sweep.cl" import each_row, each_column with context %}
KERNEL {
    ARGUMENTS
{% call each_row() %}
  {% call each_column() %}
            {{ target.store(source.load("row", "column", width=width, to=target.held), "row", "column", width=width) }}
  {% endcall %}
{% endcall %}
}
