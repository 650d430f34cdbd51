/* Any convolution, plain or transposed, on any layouts: one output element for each index.
 *
 * Data is [batch, z, y, x, channel]. Weights are [first channel axis, tap, second channel axis].
 */
{% set axes = "zyx" %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int pixel = index / outputs, channel = index - pixel * outputs;
        const int x = pixel % output_x, y = pixel / output_x % output_y;
        const int z = pixel / (output_x * output_y) % output_z;
        const int batch = pixel / (output_x * output_y * output_z);
        const int group = channel / group_outputs, own = channel - group * group_outputs;
        const {{ sum }} weight_zero = weight_zeros[{{ "own" if transposed else "channel" }}];
        {{ sum }} total = 0;
{% for a in axes %}
        for (int tap_{{ a }} = 0; tap_{{ a }} < window_{{ a }}; tap_{{ a }}++) {
  {% if transposed %}
            const int reach_{{ a }} = {{ a }} + padding_{{ a }} - tap_{{ a }} * dilation_{{ a }};
            const int from_{{ a }} = reach_{{ a }} / stride_{{ a }};
            if (from_{{ a }} * stride_{{ a }} != reach_{{ a }}) continue;
  {% else %}
            const int from_{{ a }} = {{ a }} * stride_{{ a }} - padding_{{ a }} + tap_{{ a }} * dilation_{{ a }};
  {% endif %}
            if (from_{{ a }} < 0 || from_{{ a }} >= input_{{ a }}) continue;
{% endfor %}
            const int tap = (tap_z * window_y + tap_y) * window_x + tap_x;
            for (int i = 0; i < group_inputs; i++) {
                const int source = group * group_inputs + i;
                total += ({{ data.load("batch", "from_z", "from_y", "from_x", "source", to=sum) }} - zero)
{% if transposed %}
                    * ({{ weights.load("source", "tap", "own", to=sum) }} - weight_zero);
{% else %}
                    * ({{ weights.load("channel", "tap", "i", to=sum) }} - weight_zero);
{% endif %}
            }
        }}}
        {{ result.store("total", "pixel", "channel") }}
    }
}
