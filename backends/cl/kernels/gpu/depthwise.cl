/* Depthwise convolution for any GPU.
 *
 * Data is [batch, z, y, x, channel] with contiguous channels, and weights are [tap, channel].
 * Neighbouring work-items take neighbouring vectors of channels, so their accesses coalesce. Each
 * has a tile of `lines` x `span` outputs in registers, and loads every input under it once.
 * `down` and `along` pair each input's place with the outputs that use it, and through which tap.
 */
{% set w = width if width > 1 else "" %}
{% set vector = sum ~ w %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const uint tile = (uint)index / (uint)vectors, strip = tile / (uint)tiles_x;
        const uint plane = strip / (uint)tiles_y;
        const int channel = (index - tile * vectors) * {{ width }};
        const int x = (tile - strip * tiles_x) * {{ span }}, y = (strip - plane * tiles_y) * {{ lines }};
        const int left = x * stride_x - padding_x, top = y * stride_y - padding_y;
        const int source = {{ "channel / multiplier" if multiplies else "channel" }};
{% if weight_zeros is defined %}
        const {{ vector }} weight_zero = {{ weight_zeros.load("channel", width=width, to=sum) }};
{% endif %}
{% for line in range(lines) %}
        {{ vector }} {% for o in range(span) %}total{{ line }}_{{ o }} = 0{{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}
{% if deep %}
        const int batch = plane / (uint)output_z, z = plane - batch * output_z;
        for (int tap_z = 0; tap_z < window_z; tap_z++) {
            const int from_z = z * stride_z - padding_z + tap_z * dilation_z;
            if (from_z < 0 || from_z >= input_z) continue;
{% else %}
        {
            const int batch = plane, tap_z = 0, from_z = 0;
{% endif %}
{% for tap in range(taps_y * taps_x) %}
            const {{ vector }} weight{{ tap }} = {{ weights.load("tap_z * %d + %d" % (taps_y * taps_x, tap), "channel", width=width, to=sum) }}
                {{- " - weight_zero" if weight_zeros is defined }};
{% endfor %}
{% for dy, line_users in down %}
  {% for dx, users in along %}
            {
                const int from_y = top + {{ dy }}, from_x = left + {{ dx }};
                {{ vector }} value = 0;
                if ((uint)from_y < (uint)input_y && (uint)from_x < (uint)input_x)
                    value = {{ data.load("batch", "from_z", "from_y", "from_x", "source", width=width, to=sum) }}
                        {{- " - (%s)zero" % sum if data.quantized }};
    {% for line, tap_y in line_users %}
      {% for o, tap_x in users %}
                total{{ line }}_{{ o }} += value * weight{{ tap_y * taps_x + tap_x }};
      {% endfor %}
    {% endfor %}
            }
  {% endfor %}
{% endfor %}
        }
{% for line in range(lines) %}
  {% for o in range(span) %}
        if (y + {{ line }} < output_y && x + {{ o }} < output_x)
            {{ result.store("total%d_%d" % (line, o), "(plane * output_y + y + %d) * output_x + x + %d" % (line, o), "channel", width=width) }}
  {% endfor %}
{% endfor %}
    }
}
