/* The second half of group normalization: each element against its group's statistics. */
{% from "sweep.cl" import each_row, each_column with context %}
{% macro value(access) %}{{ access.load("row", "column", width=width) }}{% endmacro %}
KERNEL {
    ARGUMENTS
{% call each_row() %}
  {% call each_column() %}
            {{ result.store("(%s - %s) * %s * %s + %s" % (
                value(data), value(means), value(factors), value(scale), value(offset)
            ), "row", "column", width=width) }}
  {% endcall %}
{% endcall %}
}
