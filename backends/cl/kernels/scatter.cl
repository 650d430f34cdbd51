/* Every kind of scatter, into a copy of the data. The updates are [turn, column], the indices are
 * [depth, turn, column], and the target is [place0, place1, ..., turn, column].
 *
 * Updates of different columns never meet. So one work-item has all the turns of its columns, in
 * order, and the result is the same on every run.
 */
{% from "indices.cl" import checked_places, places with context %}
{% set at = places + ["turn", "column"] %}
KERNEL {
    ARGUMENTS
    FOR_EACH(column) {
        for (int turn = 0; turn < turns; turn++) {
            {{ checked_places(["turn", "column"]) }}
            const {{ target.held }} update = {{ updates.load("turn", "column") }};
{% if combined %}
            const {{ target.held }} old = {{ target.load(*at) }};
{% endif %}
            {{ target.store(combined or "update", *at) }}
        }
    }
}
