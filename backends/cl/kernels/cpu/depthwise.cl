/* Depthwise convolution for CPUs, with channels contiguous and weights packed as [tap, channel].
 *
 * One index is `span` neighbouring outputs of one line. The last vector of channels overlaps the
 * one before it, so that none is partial.
 */
{% import "cpu/taps.cl" as window with context %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int line = (uint)index / (uint)spans, first = (index - line * spans) * {{ span }};
        const int plane = (uint)line / (uint)output_y, y = line - plane * output_y;
        const int batch = (uint)plane / (uint)output_z, z = plane - batch * output_z;
        const int from_x = first * stride_x - padding_x;
        for (int next = 0; next < channels; next += {{ width }}) {
            const int channel = min(next, channels - {{ width }});
            {{ window.start() }}
            for (int tap_z = 0; tap_z < window_z; tap_z++)
            for (int tap_y = 0; tap_y < window_y; tap_y++) {
                const int from_z = z * stride_z - padding_z + tap_z * dilation_z;
                const int from_y = y * stride_y - padding_y + tap_y * dilation_y;
                if ((uint)from_z >= (uint)input_z || (uint)from_y >= (uint)input_y) continue;
                global const {{ data.stored }} *const source =
                    data + (batch * step_batch + from_z * step_z + from_y * step_y + from_x * step_x + channel);
                {% call(place) window.line("(tap_z * window_y + tap_y) * window_x") %}
                    {{ data.load_at("source + %d * (long)step_x" % place, width=width, to=products) }}
                    {{ "- (%s)zero" % products if data.quantized }}
                {% endcall %}
            }
            {{ window.finish("line * output_x + first", "output_x - first") }}
        }
    }
}
