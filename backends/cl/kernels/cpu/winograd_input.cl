/* Transforms patches of (size + 2) squared pixels into [place, tile, channel]. One index is a tile. */
{% import "cpu/winograd.cl" as winograd with context %}
{% set patch = size + 2 %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        {{ winograd.locate() }}
        for (int next = 0; next < channels; next += {{ width }}) {
            const int channel = min(next, channels - {{ width }});
            float{{ width }} lines[{{ patch }}][{{ patch }}];
            #pragma nounroll
            for (int i = 0; i < {{ patch }}; i++) {
                const int y = top + i - padding_y, x = left - padding_x;
                const uint inside = (uint)y < (uint)input_y ? input_x : 0;
                global const {{ data.stored }} *const source = data + (batch * step_batch + y * step_y + x * step_x + channel);
{% for j in range(patch) %}
                float{{ width }} value{{ j }} = 0;
                if ((uint)(x + {{ j }}) < inside) value{{ j }} = {{ data.load_at("source + %d * (long)step_x" % j, width=width) }};
{% endfor %}
{% for row in matrix %}
                lines[i][{{ loop.index0 }}] = {{ winograd.combine(row, "value%d") }};
{% endfor %}
            }
            #pragma nounroll
            for (int j = 0; j < {{ patch }}; j++) {
{% for row in matrix %}
                {{ transformed.store(winograd.combine(row, "lines[%d][j]"), "%d + j" % (loop.index0 * patch), "index", "channel", width=width) }}
{% endfor %}
            }
        }
    }
}
