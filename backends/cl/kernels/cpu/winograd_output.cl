/* Transforms [place, tile, channel] back into tiles of size x size pixels. One index is a tile. */
{% import "cpu/winograd.cl" as winograd with context %}
{% set patch = size + 2 %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        {{ winograd.locate() }}
        for (int next = 0; next < channels; next += {{ width }}) {
            const int channel = min(next, channels - {{ width }});
            float{{ width }} lines[{{ size }}][{{ patch }}];
            #pragma nounroll
            for (int j = 0; j < {{ patch }}; j++) {
{% for i in range(patch) %}
                const float{{ width }} value{{ i }} = {{ transformed.load("%d + j" % (i * patch), "index", "channel", width=width) }};
{% endfor %}
{% for row in matrix %}
                lines[{{ loop.index0 }}][j] = {{ winograd.combine(row, "value%d") }};
{% endfor %}
            }
            #pragma nounroll
            for (int i = 0; i < min({{ size }}, output_y - top); i++) {
                const int pixel = (batch * output_y + top + i) * output_x + left;
{% for row in matrix %}
                if (left + {{ loop.index0 }} < output_x)
                    {{ result.store(winograd.combine(row, "lines[i][%d]"), "pixel + " ~ loop.index0, "channel", width=width) }}
{% endfor %}
            }
        }
    }
}
