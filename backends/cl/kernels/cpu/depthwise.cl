/* Depthwise convolution for CPUs, with channels contiguous and weights packed as [tap, channel].
 *
 * One index is `span` neighbouring outputs of one line, which share each vector that is loaded.
 * The last vector of channels overlaps the one before it, so that none is partial.
 */
{% set vector = sum ~ (width if width > 1 else "") %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int line = (uint)index / (uint)spans, first = (index - line * spans) * {{ span }};
        const int plane = (uint)line / (uint)output_y, y = line - plane * output_y;
        const int batch = (uint)plane / (uint)output_z, z = plane - batch * output_z;
        const int from_x = first * {{ stride }} - padding_x;
        for (int next = 0; next < channels; next += {{ width }}) {
            const int channel = min(next, channels - {{ width }});
{% if weight_zeros is defined %}
            const {{ vector }} weight_zero = {{ weight_zeros.load("channel", width=width, to=sum) }};
{% endif %}
{% for x in range(span) %}
            {{ vector }} sum{{ x }} = 0;
{% endfor %}
            for (int tap_z = 0; tap_z < window_z; tap_z++)
            for (int tap_y = 0; tap_y < window_y; tap_y++) {
                const int from_z = z * stride_z - padding_z + tap_z * dilation_z;
                const int from_y = y * stride_y - padding_y + tap_y * dilation_y;
                if ((uint)from_z >= (uint)input_z || (uint)from_y >= (uint)input_y) continue;
                global const {{ data.stored }} *const source =
                    data + (batch * step_batch + from_z * step_z + from_y * step_y + from_x * step_x + channel);
                const int first_tap = (tap_z * window_y + tap_y) * {{ taps }};
{% for tap in range(taps) %}
                const {{ vector }} w{{ tap }} = {{ weights.load("first_tap + " ~ tap, "channel", width=width, to=sum) }}
                    {{- " - weight_zero" if weight_zeros is defined }};
{% endfor %}
{% for place, uses in reach %}
                if ((uint)(from_x + {{ place }}) < (uint)input_x) {
                    const {{ vector }} value = {{ data.load_at("source + %d * (long)step_x" % place, width=width, to=sum) }}
                        {{- " - zero" if sum != "float" }};
  {% for x, tap in uses %}
                    sum{{ x }} += value * w{{ tap }};
  {% endfor %}
                }
{% endfor %}
            }
{% for x in range(span) %}
            if (first + {{ x }} < output_x)
                {{ result.store("sum" ~ x, "line * output_x + first + " ~ x, "channel", width=width) }}
{% endfor %}
        }
    }
}
