/* Copies an image of few channels to vectors of eight: `pixels` neighbours along x, each filled up
 * with zeros. The data is [batch, z, y, x, channel], and the output [pixel, channel].
 */
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int line = (uint)index / (uint)length, image = (uint)line / (uint)height;
        const int y = line - image * height, left = (index - line * length) * {{ pixels }} - padding;
        float values[8] = {0};
{% for pixel in range(pixels) %}
  {% for channel in range(channels) %}
        values[{{ pixel * 8 // pixels + channel }}] = (uint)(left + {{ pixel }}) < (uint)input_x
            ? {{ data.load("image", 0, "y", "left + %d" % pixel, channel) }} : 0.0f;
  {% endfor %}
{% endfor %}
        {{ result.store("vload8(0, values)", "index", 0, width=8) }}
    }
}
