/* Attention on tensor cores, in one pass over the keys. The scores never leave the registers.
 *
 * A warp has `item_rows` blocks of 16 queries, and takes `key_blocks` blocks of 8 keys at a time.
 * Each lane reads its own operands: 16 bytes of a query or key in each step of 32 along the depth,
 * and four neighbouring columns of the values in each panel of 32. Sums are rescaled whenever a
 * query's largest score rises.
 */
{% include "gpu/warp.cl" %}
#define UNROLL {{ '_Pragma("unroll")' if unrolled }}
#define EACH(index, count) UNROLL for (int index = 0; index < (count); index++)
#define ROW(i, second) (first_row + (i) * 16 + (second) * 8 + lane / 4)
#define LOW_HALVES(a, b) (((a) & 0xffff) | (b) << 16)
#define HIGH_HALVES(a, b) ((a) >> 16 | ((b) & 0xffff0000))

{% macro chunk(source, row, rows) %}
(step * 32 + lane % 4 * 8 < depth ? *(global const uint4 *)({{ source.name }} + {{ source.index("batch", "min(%s, %s - 1)" % (row, rows), "step * 32 + lane % 4 * 8") }}) : (uint4)0)
{%- endmacro %}

KERNEL_OF({{ threads_m * 32 }}, 1, 1) {
    ARGUMENTS
    WARP_MEMORY({{ threads_m * 32 }})
    const int lane = get_local_id(0) % 32, warp = min((int)get_global_id(0) / 32, warps - 1);
    const int batch = (uint)warp / tiles, first_row = (warp - batch * tiles) * {{ item_rows * 16 }};
    uint4 own[{{ item_rows }}][{{ steps }}][2];
    float4 sums[{{ item_rows }}][{{ panels * 4 }}];
    float2 peak[{{ item_rows }}], total[{{ item_rows }}];
    EACH(i, {{ item_rows }}) {
        EACH(step, {{ steps }}) {
            const uint4 a = {{ chunk(query, "ROW(i, 0)", "queries") }};
            const uint4 b = {{ chunk(query, "ROW(i, 1)", "queries") }};
            own[i][step][0] = (uint4)(a.x, b.x, a.y, b.y);
            own[i][step][1] = (uint4)(a.z, b.z, a.w, b.w);
        }
        EACH(n, {{ panels * 4 }}) sums[i][n] = 0;
        peak[i] = -INFINITY, total[i] = 0;
    }

    for (int first = 0; first < keys; first += {{ key_blocks * 8 }}) {
        uint4 some_keys[{{ key_blocks }}][{{ steps }}];
        uint2 some_values[{{ key_blocks * 2 }}][{{ panels }}];
        EACH(j, {{ key_blocks }}) EACH(step, {{ steps }})
            some_keys[j][step] = {{ chunk(key, "first + j * 8 + lane / 4", "keys") }};
        EACH(j, {{ key_blocks * 2 }}) EACH(panel, {{ panels }}) {
            const int at = first + j / 2 * 8 + lane % 4 * 2 + j % 2, column = panel * 32 + lane / 4 * 4;
            some_values[j][panel] = (at < keys) & (column < width)
                ? *(global const uint2 *)(value + {{ value.index("batch", "at", "column") }}) : (uint2)0;
        }
        ISSUE_LOADS;
        EACH(i, {{ item_rows }}) {
            float4 scores[{{ key_blocks }}];
            EACH(j, {{ key_blocks }}) scores[j] = 0;
            EACH(step, {{ steps * 2 }}) EACH(j, {{ key_blocks }})
                MULTIPLY(scores[j], own[i][step / 2][step % 2], step % 2 ? some_keys[j][step / 2].zw : some_keys[j][step / 2].xy);
            float2 highest = peak[i];
            EACH(j, {{ key_blocks }}) {
                const int at = first + j * 8 + lane % 4 * 2;
                float4 four = scores[j] * scale;
{% if mask is defined %}
                four += (float4)({% for n in range(4) %}
                    {{ mask.load("batch", "min(ROW(i, %d), queries - 1)" % (n // 2) if masks_rows else 0, "min(at + %d, keys - 1)" % (n % 2)) }}{{ "," if not loop.last }}
                {% endfor %});
{% endif %}
                if (at >= keys) four.xz = -INFINITY;
                if (at + 1 >= keys) four.yw = -INFINITY;
                highest = fmax(highest, fmax(four.xz, four.yw));
                scores[j] = four;
            }
            EACH(n, 2) {
                highest.x = fmax(highest.x, SWAP_LANES(highest.x, n + 1));
                highest.y = fmax(highest.y, SWAP_LANES(highest.y, n + 1));
            }
            const float2 base = highest == -INFINITY ? (float2)0.0f : highest;
            const float2 drop = (peak[i] - base) * M_LOG2E_F;
            const float2 fade = (float2)(power_of_two(drop.x), power_of_two(drop.y));
            peak[i] = highest, total[i] *= fade;
            EACH(n, {{ panels * 4 }}) sums[i][n] *= fade.xxyy;
            EACH(j, {{ key_blocks }}) {
                const float4 x = (scores[j] - base.xxyy) * M_LOG2E_F;
                scores[j] = (float4)(power_of_two(x.x), power_of_two(x.y), power_of_two(x.z), power_of_two(x.w));
                total[i] += scores[j].xz + scores[j].yw;
            }
            EACH(j, {{ key_blocks // 2 }}) {
                const uint4 weights = (uint4)(
                    pack_halves(scores[j * 2].xy), pack_halves(scores[j * 2].zw),
                    pack_halves(scores[j * 2 + 1].xy), pack_halves(scores[j * 2 + 1].zw));
                EACH(n, {{ panels * 4 }}) {
                    uint words[4];
                    EACH(at, 4) words[at] = n % 4 < 2 ? some_values[j * 4 + at][n / 4].x : some_values[j * 4 + at][n / 4].y;
                    const uint2 column = n % 2
                        ? (uint2)(HIGH_HALVES(words[0], words[1]), HIGH_HALVES(words[2], words[3]))
                        : (uint2)(LOW_HALVES(words[0], words[1]), LOW_HALVES(words[2], words[3]));
                    MULTIPLY(sums[i][n], weights, column);
                }
            }
        }
    }

    EACH(i, {{ item_rows }}) EACH(n, 2) {
        total[i].x += SWAP_LANES(total[i].x, n + 1);
        total[i].y += SWAP_LANES(total[i].y, n + 1);
    }
    EACH(i, {{ item_rows }}) {
        const float2 share = 1.0f / total[i];
        EACH(panel, {{ panels }}) {
            const int column = panel * 32 + lane % 4 * 8, n = panel * 4;
{% for row, low, high in ((0, "x", "y"), (1, "z", "w")) %}
            if ((ROW(i, {{ row }}) < queries) & (column < width)) {
                const float8 eight = share.s{{ row }} * (float8)(
                    sums[i][n].{{ low }}, sums[i][n + 1].{{ low }}, sums[i][n + 2].{{ low }}, sums[i][n + 3].{{ low }},
                    sums[i][n].{{ high }}, sums[i][n + 1].{{ high }}, sums[i][n + 2].{{ high }}, sums[i][n + 3].{{ high }});
                {{ result.store("eight", "batch", "ROW(i, %d)" % row, "column", width=8) }}
            }
{% endfor %}
        }
    }
}
