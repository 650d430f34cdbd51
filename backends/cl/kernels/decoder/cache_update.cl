/* A key-value cache with new steps. Each row of the output, [sample, head, place], comes from the
 * cache, from the new steps, or is zeros. `lanes` indices share `span` neighbouring rows of a head.
 */
{% from "decoder/rotate.cl" import load_source with context %}
{% set at = ["sample", "head", "place", "d"] %}
{% set each_vector = "for (int d = lane * %d; d < depth; d += lanes * %d)" % (width, width) %}
{% macro is_in_place(place) %}
cache + ({{ cache.index("sample", "head", place, 0) }}) == {{ result.output.name }} + ({{ result.output.index("sample", "head", place, 0) }})
{%- endmacro %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int part = index / lanes, lane = index - part * lanes, matrix = part / spans;
        const int sample = matrix / heads, head = matrix - sample * heads;
        int place = (part - matrix * spans) * span;
        const int end = min(place + span, length);
        const {{ starts.held }} start = {{ starts.load("sample") }};
        if (start < 0 || start > min(past, length - steps)) {
            FAIL_ASSERTION;
            place = end;
        }
{% if not result.statements and result.output.dtype == cache.dtype %}
        // A cache that grows in place already holds its rows.
        const int held = min((int)start, end);
        if (place < held && {{ is_in_place("place") }} && {{ is_in_place("held - 1") }}) place = held;
{% endif %}
        for (; place < end; place++) {
            if (place < start) {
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
}
