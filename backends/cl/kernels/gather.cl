/* Every kind of gather. The output is [row, column], the indices are [depth, row, column], and the
 * data is [place0, place1, ..., row, column]. Where a row has one index, it is copied in vectors.
 * Otherwise a vector is loaded lane by lane.
 */
{% from "sweep.cl" import each_row, each_column with context %}
{% from "indices.cl" import checked_places, places with context %}
KERNEL {
    ARGUMENTS
{% call each_row() %}
        {{ checked_places(["row", 0]) if by_row }}
  {% call each_column() %}
    {% if by_row or width == 1 %}
            {{ checked_places(["row", "column"]) if not by_row }}
            {{ result.store(data.load(*(places + ["row", "column"]), width=width), "row", "column", width=width) }}
    {% else %}
            {{ data.held }} taken[{{ width }}];
            #pragma unroll
            for (int lane = 0; lane < {{ width }}; lane++) {
                {{ checked_places(["row", "column + lane"]) }}
                taken[lane] = {{ data.load(*(places + ["row", "column + lane"])) }};
            }
            {{ result.store("vload%d(0, taken)" % width, "row", "column", width=width) }}
    {% endif %}
  {% endcall %}
{% endcall %}
}
