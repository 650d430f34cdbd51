/* A pointwise convolution and the depthwise one after it, with the tensor between them in cache.
 *
 * One index is one panel of channels in one band of output lines. The input lines that the band
 * needs are expanded into `held`, as [pixel, vector], and the window then slides over that.
 */
{% import "cpu/tile.cl" as tile with context %}
{% import "cpu/taps.cl" as window with context %}
{% include "cpu/intrinsics.cl" %}
KERNEL {
    ARGUMENTS
    local float{{ width }} held[{{ held_pixels * vectors }}];
    FOR_EACH(index) {
        const int panel = index % panels, band = index / panels % bands, batch = index / panels / bands;
        const int first_y = band * output_y / bands, end_y = (band + 1) * output_y / bands;
        const int top = max(first_y * stride_y - padding_y, 0);
        const int bottom = min((end_y - 1) * stride_y - padding_y + (window_y - 1) * dilation_y + 1, input_y);
        const int first_pixel = (batch * input_y + top) * input_x, pixels = (bottom - top) * input_x;
{% for v in range(vectors) %}
        const int column{{ v }} = min((panel * {{ vectors }} + {{ v }}) * {{ width }}, channels - {{ width }});
{% endfor %}
        global const char *ahead = (global const char *)(weights + (panel + 1) * panel_size);
        for (int first = 0; first < pixels; first += {{ height }}) {
            global const {{ weights.stored }} *line = weights + panel * panel_size;
{% for m in range(height) %}
            global const {{ data.stored }} *const source{{ m }} =
                data + {{ data.index("first_pixel + min(first + %d, pixels - 1)" % m, 0) }};
{% endfor %}
            {{ tile.start() }}
            {{ tile.accumulate("run") }}
            {% call(v, total) tile.each_sum(expanded) %}
                float{{ width }} value;
                {{ expanded.assign("value", total, "first_pixel + min(first + m, pixels - 1)", "column" ~ v, width=width) }}
                held[(first + m) * {{ vectors }} + {{ v }}] = value{{ " - held_zero" if sum != "float" }};
            {% endcall %}
        }
        for (int y = first_y; y < end_y; y++)
        for (int first = 0; first < output_x; first += {{ span }})
        for (int v = 0; v < {{ vectors }} && (panel * {{ vectors }} + v) * {{ width }} < channels; v++) {
            const int channel = min((panel * {{ vectors }} + v) * {{ width }}, channels - {{ width }});
            const int from_x = first * stride_x - padding_x;
            {{ window.start() }}
            for (int tap_y = 0; tap_y < window_y; tap_y++) {
                const int from_y = y * stride_y - padding_y + tap_y * dilation_y;
                if ((uint)from_y >= (uint)input_y) continue;
                const int source = ((from_y - top) * input_x + from_x) * {{ vectors }} + v;
                {% call(place) window.line("tap_y * window_x") %}held[source + {{ place * vectors }}]{% endcall %}
            }
            {{ window.finish("(batch * output_y + y) * output_x + first", "output_x - first") }}
        }
    }
}
