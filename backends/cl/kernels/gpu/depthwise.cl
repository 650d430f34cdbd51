/* Depthwise convolution for any GPU.
 *
 * Data is [batch, z, y, x, channel] with contiguous channels, and weights are [tap, channel].
 * Neighbouring work-items take neighbouring vectors of channels, so their accesses coalesce. Each
 * has a tile of `lines` x `span` outputs in registers, and loads every input under it once.
 * `lines_used` and `columns_used` pair each input's place with the outputs that use it, and
 * through which tap. Items count from `origin`, which is the first index or the last.
 */
{% set w = width if width > 1 else "" %}
{% set vector = sum ~ w %}
{# Only a bare load is predicated. Behind branches, each would wait for the one before. #}
{% set halves = data.dtype == "float16" and data.last == "unit" and 1 < width <= data.aligned %}
{% set words = "uint" ~ (width // 2 if width > 2 else "") %}
KERNEL {
    ARGUMENTS
    FOR_EACH(number) {
        const int index = abs(number - origin);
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
            global const {{ data.stored }} *corner = data + {{ data.index("batch", "from_z", "top", "left", "source") }};
{# A small tile is bound by the latency of its loads, so those of several lines go together. #}
{% for together in lines_used | batch([32 // columns_used | length, 1] | max if lines * span <= 2 else 1) %}
  {% for dy, line_users in together %}
    {# A row of weights is loaded where it is first used, so that few are in registers at once. #}
    {% for line, tap_y in line_users if line == 0 %}
      {% for tap in range(tap_y * taps_x, tap_y * taps_x + taps_x) %}
            const {{ vector }} weight{{ tap }} = {{ weights.load("tap_z * %d + %d" % (taps_y * taps_x, tap), "channel", width=width, to=sum) }}
                {{- " - weight_zero" if weight_zeros is defined }};
      {% endfor %}
    {% endfor %}
    {% for dx, users in columns_used %}
      {% set inside = "((uint)(top + %d) < (uint)input_y) & ((uint)(left + %d) < (uint)input_x)" % (dy, dx) %}
      {% if halves %}
            const {{ words }} input{{ dy }}_{{ dx }} = {{ inside }}
                ? *(global const {{ words }} *)(corner + {{ data.index(0, 0, dy, dx, 0) }}) : ({{ words }})0;
      {% else %}
            {{ vector }} input{{ dy }}_{{ dx }} = 0;
            if ({{ inside }})
                input{{ dy }}_{{ dx }} = {{ data.load("batch", "from_z", "top + %d" % dy, "left + %d" % dx, "source", width=width, to=sum) }}
                    {{- " - (%s)zero" % sum if data.quantized }};
      {% endif %}
    {% endfor %}
  {% endfor %}
            {{ "ISSUE_LOADS;" if lines * span <= 2 and taps_y * taps_x > 9 }}
  {% for dy, line_users in together %}
    {% for dx, users in columns_used %}
            {
                const {{ vector }} value = {{ "unpack_halves%d" % width if halves }}(input{{ dy }}_{{ dx }});
      {% for line, tap_y in line_users %}
        {% for o, tap_x in users %}
                total{{ line }}_{{ o }} += value * weight{{ tap_y * taps_x + tap_x }};
        {% endfor %}
      {% endfor %}
            }
    {% endfor %}
  {% endfor %}
{% endfor %}
        }
{% for line in range(lines) if sum == "float" %}
  {% for o in range(span) %}
        total{{ line }}_{{ o }} = computed_here{{ w }}(total{{ line }}_{{ o }});
  {% endfor %}
{% endfor %}
{% for line in range(lines) %}
  {% for o in range(span) %}
        if (y + {{ line }} < output_y && x + {{ o }} < output_x)
            {{ result.store("total%d_%d" % (line, o), "(plane * output_y + y + %d) * output_x + x + %d" % (line, o), "channel", width=width) }}
  {% endfor %}
{% endfor %}
    }
}
