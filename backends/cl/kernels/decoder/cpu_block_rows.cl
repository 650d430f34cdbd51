/* A few rows times block-quantized weights, which stream through once, as the file has them.
 *
 * A work-item takes `columns_each` columns, four at a time. A chunk is 8 words of one column's
 * codes, a word for each lane, and the row is first rearranged to match. As floats, `spread` is
 * [chunk, field of a word, lane], scaled so that a field needs only a mask and no shift. As bytes,
 * `evens` and `odds` go with the low and the high halves of the codes' bytes. `sums` holds the total
 * of the data under each word, by which the zero points are taken out.
 */
{% include "decoder/bytes.cl" %}
{% set fields = 32 // bits %}
{% set chunk = 8 * fields %}

{# A value for each lane, from those of the blocks that a chunk lies in. #}
{% macro by_lane(access, n) %}
  {% set count = chunk // block_size %}
  {% if count > 1 %}
{{ access.load_at("%s%d + c * %d" % (access.name, n, count), width=count, to="float") }}.s{% for lane in range(8) %}{{ lane * count // 8 }}{% endfor %}
  {% else %}
{{ access.load_at("%s%d + c / %d" % (access.name, n, block_size // chunk), to="float") }}
  {% endif %}
{% endmacro %}

KERNEL {
    ARGUMENTS
    float16 values[{{ room // 16 }}];
    float8 sums[{{ room // chunk }}];
{% if in_bytes %}
    int8 evens[{{ room // 64 }}], odds[{{ room // 64 }}];
    float8 steps[{{ room // 64 }}];
{% else %}
    float8 spread[{{ room // 8 }}];
{% endif %}
    const int first = get_global_id(0) * columns_each, end = min(first + columns_each, columns);
    const int chunks = depth / {{ chunk }};
    for (int row = 0; row < rows; row++) {
        float16 squares = 0;
        for (int k = 0; k < depth / 16; k++) {
{% if prologue is defined %}
            {{ prologue.assign("values[k]", "", "row", "16 * k", width=16) }}
{% else %}
            values[k] = {{ data.load("row", "16 * k", width=16) }};
{% endif %}
            squares += values[k] * values[k];
        }
{% if normalizes %}
        const float factor = 1.0f / sqrt(sum_of8(squares.lo + squares.hi) / depth + epsilon);
        for (int k = 0; k < depth / 16; k++)
            values[k] = values[k] * factor{{ " * " ~ gain.load("row", "16 * k", width=16) if gain is defined }};
{% endif %}

{% if in_bytes %}
        for (int start = 0; start < depth / 16; start += {{ block_size // 16 }}) {
            float16 magnitudes = 0, differences = 0;
            for (int k = start; k < start + {{ block_size // 16 }}; k++) {
                const float16 magnitude = as_float16(as_int16(values[k]) & 0x7fffffff);
                magnitudes = magnitude > magnitudes ? magnitude : magnitudes;
                differences += values[k] - values[k];
            }
            const float step = step_of(magnitudes, differences), inverse = inverse_of(step);
            for (int k = start; k < start + {{ block_size // 16 }}; k++) {
                const float16 whole = rint(values[k] * inverse);
                const char16 bytes = convert_char16(convert_int16(whole));
                vstore8(bytes.even, k, (char *)evens);
                vstore8(bytes.odd, k, (char *)odds);
                ((float *)steps)[2 * k] = ((float *)steps)[2 * k + 1] = step;
                ((float *)sums)[2 * k] = step * sum_of8(whole.lo);
                ((float *)sums)[2 * k + 1] = step * sum_of8(whole.hi);
            }
        }
{% else %}
        for (int c = 0; c < chunks; c++) {
            const float *const own = (const float *)values + c * {{ chunk }};
            sums[c] = 0;
  {% for field in range(fields) %}
            {
                const float8 lanes = (float8)({% for lane in range(8) %}own[{{ lane * fields + field }}]{{ ", " if not loop.last }}{% endfor %});
                sums[c] += lanes;
                spread[c * {{ fields }} + {{ field }}] = lanes * 0x1p-{{ 0 if loop.last else bits * field }}f;
            }
  {% endfor %}
        }
{% endif %}

        for (int column = first; column < end; column += 4) {
{% for n in range(4) %}
            const int column{{ n }} = min(column + {{ n }}, columns - 1);
            global const uint *const codes{{ n }} = codes + (long)column{{ n }} * row_words;
  {% for access in (scales, zeros) if access is defined %}
            global const {{ access.stored }} *const {{ access.name }}{{ n }} = {{ access.name }} + {{ access.index("column%d" % n, 0) }};
  {% endfor %}
            float8 total{{ n }} = 0;
{% endfor %}
            global const uint *ahead = codes0 + 4 * row_words + 512;
            global const {{ scales.stored }} *const scales_ahead = scales0 + 4 * (depth / {{ block_size }}) + 128;
            for (long c = 0; c < chunks; c++, ahead += 32) {
                FETCH(ahead);
                FETCH(ahead + 16);
                FETCH(scales_ahead + c * {{ 4 * chunk }} / {{ block_size }});
{% for n in range(4) %}
                {
                    const uint8 words = vload8(c, codes{{ n }});
  {% if in_bytes %}
                    const short16 pairs = pair_sums(words & 0x0f0f0f0fu, evens[c])
                        + pair_sums(words >> 4 & 0x0f0f0f0fu, odds[c]);
                    const float8 products = convert_float8(quad_sums(pairs)) * steps[c];
  {% else %}
                    float8 products = convert_float8(as_int8(words >> {{ 32 - bits }})) * spread[c * {{ fields }} + {{ fields - 1 }}];
    {% for field in range(fields - 1) %}
                    products += convert_float8(as_int8(words) & {{ (2 ** bits - 1) * 2 ** (bits * field) }}) * spread[c * {{ fields }} + {{ field }}];
    {% endfor %}
  {% endif %}
                    const float8 offset = {{ by_lane(zeros, n) | trim if zeros is defined else "%d.0f" % 2 ** (bits - 1) }} * sums[c];
                    total{{ n }} += (products - offset) * {{ by_lane(scales, n) | trim }};
                }
{% endfor %}
            }
            const float4 totals = (float4)(sum_of8(total0), sum_of8(total1), sum_of8(total2), sum_of8(total3));
{% if ragged %}
            const float each[] = {totals.x, totals.y, totals.z, totals.w};
            for (int n = 0; n < min(4, end - column); n++) {{ result.store("each[n]", "row", "column + n") }}
{% else %}
            {{ result.store("totals", "row", "column", width=4) }}
{% endif %}
        }
    }
}
