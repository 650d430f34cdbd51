/* Each row of the output is the row of the data that `row_table` names. Both are [row, column]. */
{% from "sweep.cl" import each_row, each_column with context %}
KERNEL {
    ARGUMENTS
{% call each_row() %}
        const int taken = row_table[row];
  {% call each_column() %}
            {{ result.store(data.load("taken", "column", width=width), "row", "column", width=width) }}
  {% endcall %}
{% endcall %}
}
