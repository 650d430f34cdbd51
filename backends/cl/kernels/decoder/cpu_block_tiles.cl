/* Many rows times block-quantized weights. An index is a `band` of rows and two vectors of columns.
 *
 * A slab of the depth at a time, those columns are unpacked into `panel`, a column for each lane,
 * and every tile of `height` rows is multiplied by it. As floats, the panel is [depth, 2]. As bytes,
 * it is [quad, 2], in the order of `cpu_round_rows.cl`. Rows and columns past the end repeat the last.
 */
{% include "decoder/bytes.cl" %}
{% set vector, slab, fields = "float" ~ width, 512 if in_bytes else 256, 32 // bits %}
{% set run = 32 if in_bytes else 16 %}

{% macro across(type) %}
({{ type }}{{ width }})({% for lane in range(width) %}{{ caller("own[%d]" % lane) | trim }}{{ ", " if not loop.last }}{% endfor %})
{% endmacro %}

KERNEL {
    ARGUMENTS
    {{ vector }} sums[{{ band }}][2];
{% if in_bytes %}
    uint8 panel[{{ slab // 4 }}][2];
    float8 run_scales[{{ slab // 32 }}][2], run_zeros[{{ slab // 32 }}][2];
{% else %}
    {{ vector }} panel[{{ slab }}][2];
{% endif %}
    FOR_EACH(index) {
        const int first_row = index / panels * {{ band }}, first_column = index % panels * {{ 2 * width }};
        const int count = min(rows - first_row, {{ band }});
        int places[{{ 2 * width }}];
        for (int lane = 0; lane < {{ 2 * width }}; lane++) places[lane] = min(first_column + lane, columns - 1);
        for (int m = 0; m < min(count + {{ height }}, {{ band }}); m++) sums[m][0] = sums[m][1] = 0;

        for (int start = 0; start < depth; start += {{ slab }}) {
            const int length = min(depth - start, {{ slab }});
            #pragma nounroll
            for (int v = 0; v < 2; v++) {
                const int *const own = places + v * {{ width }};
                for (int k = 0; k < length; k += {{ run }}) {
                    const int block = (start + k) / {{ block_size }};
                    const {{ vector }} scale = {% call(column) across("float") %}{{ scales.load(column, "block") }}{% endcall %};
{% if zeros is defined %}
                    const {{ vector }} zero = {% call(column) across("float") %}{{ zeros.load(column, "block", to="float") }}{% endcall %};
{% else %}
                    const {{ vector }} zero = {{ 2 ** (bits - 1) }}.0f;
{% endif %}
{% if in_bytes %}
                    run_scales[k / 32][v] = scale, run_zeros[k / 32][v] = zero;
{% endif %}
                    #pragma nounroll
                    for (int at = k; at < k + {{ run }}; at += {{ fields }}) {
                        global const uint *const word = codes + (start + at) / {{ fields }};
                        const uint{{ width }} words = {% call(column) across("uint") %}word[(long){{ column }} * row_words]{% endcall %};
{% if in_bytes %}
                        panel[at / 4][v] = words & 0x0f0f0f0fu, panel[at / 4 + 1][v] = words >> 4 & 0x0f0f0f0fu;
{% else %}
  {% for field in range(fields) %}
                        panel[at + {{ field }}][v] = (convert_{{ vector }}(as_int{{ width }}(words >> {{ bits * field }}) & {{ 2 ** bits - 1 }}) - zero) * scale;
  {% endfor %}
{% endif %}
                    }
                }
            }

            for (int tile = 0; tile < count; tile += {{ height }}) {
{% for m in range(height) %}
                const int row{{ m }} = first_row + min(tile + {{ m }}, count - 1);
  {% if in_bytes %}
                global const int *const quads{{ m }} = quads + (row{{ m }} * depth + start) / 4;
                global const float *const factors{{ m }} = factors + (row{{ m }} * depth + start) / 16;
  {% else %}
                global const {{ data.stored }} *const data{{ m }} = data + {{ data.index("row%d" % m, "start") }};
                {{ vector }} sum{{ m }}_0 = sums[tile + {{ m }}][0], sum{{ m }}_1 = sums[tile + {{ m }}][1];
  {% endif %}
{% endfor %}
{% if in_bytes %}
                for (long r = 0; r < length / 32; r++) {
                    /* 16 products of a code and a byte fit 16 bits. */
  {% for m in range(height) %}
                    short16 pairs{{ m }}_0 = 0, pairs{{ m }}_1 = 0;
  {% endfor %}
  {% for quad in range(8) %}
    {% for m in range(height) %}
      {% for v in range(2) %}
                    pairs{{ m }}_{{ v }} += pair_sums(panel[8 * r + {{ quad }}][{{ v }}], (int8)quads{{ m }}[8 * r + {{ quad }}]);
                    SETTLE(pairs{{ m }}_{{ v }});
      {% endfor %}
    {% endfor %}
  {% endfor %}
  {% for m in range(height) %}
    {% for v in range(2) %}
                    sums[tile + {{ m }}][{{ v }}] += run_scales[r][{{ v }}] * (
                        convert_float8(quad_sums(pairs{{ m }}_{{ v }})) * factors{{ m }}[2 * r]
                        - {{ "run_zeros[r][%d]" % v if zeros is defined else "(float8)8.0f" }} * factors{{ m }}[2 * r + 1]);
    {% endfor %}
  {% endfor %}
                }
{% else %}
                for (long k = 0; k < length; k++) {
  {% for m in range(height) %}
                    const float x{{ m }} = {{ data.load_at("data%d + k" % m) }};
                    sum{{ m }}_0 += x{{ m }} * panel[k][0], sum{{ m }}_1 += x{{ m }} * panel[k][1];
  {% endfor %}
                }
  {% for m in range(height) %}
                sums[tile + {{ m }}][0] = sum{{ m }}_0, sums[tile + {{ m }}][1] = sum{{ m }}_1;
  {% endfor %}
{% endif %}
            }
        }

        for (int m = 0; m < count; m++) {
{% if ragged %}
            for (int n = 0; n < min(columns - first_column, {{ 2 * width }}); n++)
                {{ result.store("((const float *)sums[m])[n]", "first_row + m", "first_column + n") }}
{% else %}
            #pragma nounroll
            for (int v = 0; v < 2; v++)
                {{ result.store("sums[m][v]", "first_row + m", "first_column + v * %d" % width, width=width) }}
{% endif %}
        }
    }
}
