/* Rounds data to signed bytes for `cpu_block_tiles.cl`. An index is one block of one row.
 *
 * Each 8 values become two `quads`: the four even ones, and then the four odd ones. Each 32 have
 * two `factors`: their step, and their sum.
 */
{% include "decoder/bytes.cl" %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int row = index / blocks, start = (index - row * blocks) * block_size;
        float16 magnitudes = 0, differences = 0;
        for (int k = start; k < start + block_size; k += 16) {
            const float16 x = {{ data.load("row", "k", width=16) }};
            const float16 magnitude = as_float16(as_int16(x) & 0x7fffffff);
            magnitudes = magnitude > magnitudes ? magnitude : magnitudes;
            differences += x - x;
        }
        const float step = step_of(magnitudes, differences), inverse = inverse_of(step);
        for (int k = 0; k < block_size; k += 32) {
            const int place = index * block_size + k;
            float16 total = 0;
            for (int part = 0; part < 32; part += 16) {
                const float16 whole = rint({{ data.load("row", "start + k + part", width=16) }} * inverse);
                const char16 bytes = convert_char16(convert_int16(whole));
                vstore4(as_int4(bytes.s024613578ace9bdf), 0, quads + (place + part) / 4);
                total += whole;
            }
            factors[place / 16] = step;
            factors[place / 16 + 1] = step * sum_of8(total.lo + total.hi);
        }
    }
}
