/* Every kind of gather. The output is [row, column], the indices are [depth, row, column], and the
 * data is [place0, place1, ..., row, column]. Where a row has one index, it is copied in vectors.
 */
{% from "sweep.cl" import each_row, each_column with context %}
{% from "indices.cl" import checked_places, places with context %}
KERNEL {
    ARGUMENTS
{% call each_row() %}
        {{ checked_places(["row", 0]) if by_row }}
  {% call each_column() %}
            {{ checked_places(["row", "column"]) if not by_row }}
            {{ result.store(data.load(*(places + ["row", "column"]), width=width), "row", "column", width=width) }}
  {% endcall %}
{% endcall %}
}
