/* A key-value cache with new steps. Each row of the output, [sample, head, place], is shared by
 * `lanes` indices, and comes from the cache, from the new steps, or is zeros.
 */
{% from "decoder/rotate.cl" import load_source with context %}
{% set at = ["sample", "head", "place", "d"] %}
{% set each_vector = "for (int d = lane * %d; d < depth; d += lanes * %d)" % (width, width) %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int row = index / lanes, lane = index - row * lanes, matrix = row / length;
        const int place = row - matrix * length, sample = matrix / heads, head = matrix - sample * heads;
        const {{ starts.held }} start = {{ starts.load("sample") }};
        if (start < 0 || start > min(past, length - steps)) {
            FAIL_ASSERTION;
        } else if (place < start) {
            {% if not result.statements and result.output.dtype == cache.dtype %}
            // A cache that grows in place already holds the row.
            {% set row = ["sample", "head", "place", 0] %}
            if (cache + ({{ cache.index(*row) }}) != {{ result.output.name }} + ({{ result.output.index(*row) }}))
            {% endif %}
            {{ each_vector }} {{ result.store(cache.load(*at, width=width), *at, width=width) }}
        } else if (place < start + steps) {
            const int step = place - start;
            {{ each_vector }} {
                {{ load_source("x", ["sample", "head", "step"], "d", width) }}
                {{ result.store("x", *at, width=width) }}
            }
        } else {
            {{ each_vector }} {{ result.store("(float%s)0.0f" % (width if width > 1 else ""), *at, width=width) }}
        }
    }
}
