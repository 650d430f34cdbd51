/* Rotary embedding. Each row of `depth` elements is shared by `lanes` indices. */
{% from "decoder/rotate.cl" import load_source with context %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int row = index / lanes;
        for (int d = (index - row * lanes) * {{ width }}; d < depth; d += lanes * {{ width }}) {
            {{ load_source("x", ["row"], "d", width) }}
            {{ result.store("x", "row", "d", width=width) }}
        }
    }
}
