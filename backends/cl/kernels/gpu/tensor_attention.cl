/* Attention on tensor cores, in one pass over the keys. The scores never leave the registers.
 *
 * A work-group is `threads_m` warps, each with `item_rows` blocks of 16 queries. Keys and values
 * come `key_blocks` blocks of 8 at a time, through two buffers in local memory: the next tile is
 * copied while this one is multiplied. A mask that is the same for all queries comes with them.
 * Sums are rescaled whenever a query's largest score rises.
 *
 * A lane's share of a query or a key is 16 neighbouring bytes in each step of 32 along the depth.
 */
{% from "gpu/guard.cl" import guard with context %}
{% include "gpu/warp.cl" %}
{% set items, tile_keys = threads_m * 32, key_blocks * 8 %}
{% set key_pitch, value_pitch = steps * 4, panels * 4 + 1 %}
{% set stage_size = tile_keys * (key_pitch + value_pitch) %}
{% set stages_mask = mask is defined and not masks_rows %}
#define UNROLL {{ '_Pragma("unroll")' if unrolled }}
#define EACH(index, count) UNROLL for (int index = 0; index < (count); index++)
#define ROW(i, second) (first_row + (i) * 16 + (second) * 8 + lane / 4)
/* Two neighbouring keys never meet in a bank. The values' odd pitch does the same for eight. */
#define STAGED_KEY(row, chunk) ((row) * {{ key_pitch }} + ((chunk){{ " ^ (row) % 2 * 4" if steps is even }}))

{% macro query_chunk(row) %}
(step * 32 + lane % 4 * 8 < depth ? *(global const uint4 *)(query + {{ query.index("batch", "min(%s, queries - 1)" % row, "step * 32 + lane % 4 * 8") }}) : (uint4)0)
{%- endmacro %}

{# Starts to copy a tile's rows of `chunks` chunks, with zeros beyond the tensor. #}
{% macro copy_tile(source, start, chunks, columns, to) %}
    EACH(n, {{ -(-tile_keys * chunks // items) }}) {
        const int row = (n * {{ items }}u + item) / {{ chunks }}, chunk = (n * {{ items }}u + item) % {{ chunks }};
        const int wanted = ({{ start }} + row < keys) & (chunk * 8 < {{ columns }});
        if ({{ "row < %d" % tile_keys if tile_keys * chunks % items else "true" }})
            start_copy({{ to }}, {{ source.name }}_matrix + {{ source.index(0, start ~ " + row", "chunk * 8") }}, wanted);
    }
{% endmacro %}

{% macro fetch(start, stage) %}
    {{ copy_tile(key, start, steps * 4, "depth", "memory + %s * %d + STAGED_KEY(row, chunk)" % (stage, stage_size)) }}
    {{ copy_tile(value, start, panels * 4, "width", "memory + %s * %d + %d + row * %d + chunk" % (stage, stage_size, tile_keys * key_pitch, value_pitch)) }}
    COMMIT_COPIES;
  {% if stages_mask %}
    EACH(n, {{ -(-tile_keys // items) }})
        next_mask[n] = {{ mask.load("batch", 0, "min(%s + n * %d + item, keys - 1)" % (start, items)) }};
  {% endif %}
{% endmacro %}

KERNEL_OF({{ items }}, 1, 1) {
    ARGUMENTS
    LOCAL(uint4, memory, {{ 2 * stage_size }});
{% if stages_mask %}
    LOCAL(float2, masks, {{ tile_keys }});
    float next_mask[{{ -(-tile_keys // items) }}];
{% endif %}
    WARP_MEMORY({{ items }})
    const int item = get_local_id(0), lane = item % 32, batch = (uint)get_group_id(0) / tiles;
    const int first_row = (((int)get_group_id(0) - batch * tiles) * {{ threads_m }} + item / 32) * {{ item_rows * 16 }};
    global const half *key_matrix = key + {{ key.index("batch", 0, 0) }};
    global const half *value_matrix = value + {{ value.index("batch", 0, 0) }};
    {{ fetch("0", 0) }}
    uint4 own[{{ item_rows }}][{{ steps }}][2];
    float4 sums[{{ item_rows }}][{{ panels * 4 }}];
    float2 peak[{{ item_rows }}], total[{{ item_rows }}];
    EACH(i, {{ item_rows }}) {
        EACH(step, {{ steps }}) {
            const uint4 a = {{ query_chunk("ROW(i, 0)") }};
            const uint4 b = {{ query_chunk("ROW(i, 1)") }};
            own[i][step][0] = (uint4)(a.x, b.x, a.y, b.y);
            own[i][step][1] = (uint4)(a.z, b.z, a.w, b.w);
        }
        EACH(n, {{ panels * 4 }}) sums[i][n] = 0;
        peak[i] = -INFINITY, total[i] = 0;
    }

    #pragma unroll 1
    for (int first = 0, stage = 0; first < keys; first += {{ tile_keys }}, stage ^= 1) {
{% if stages_mask %}
        EACH(n, {{ -(-tile_keys // items) }}) if (n * {{ items }} + item < {{ tile_keys }})
            ((local float *)masks)[stage * {{ tile_keys }} + n * {{ items }} + item] = next_mask[n];
{% endif %}
        AWAIT_COPIES(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (first + {{ tile_keys }} < keys) {
            {{ fetch("first + %d" % tile_keys, "(stage ^ 1)") }}
        }
        local const uint4 *tile = memory + stage * {{ stage_size }};
        float4 scores[{{ item_rows }}][{{ key_blocks }}];
        EACH(i, {{ item_rows }}) EACH(j, {{ key_blocks }}) scores[i][j] = 0;
        EACH(step, {{ steps }}) EACH(pair, {{ key_blocks // 2 }}) {
            uint4 two_keys[2];
            EACH(n, 2) two_keys[n] = (tile + STAGED_KEY(lane / 4, step * 4 + lane % 4))[(pair * 2 + n) * {{ 8 * key_pitch }}];
            EACH(second, 2) EACH(n, 2) EACH(i, {{ item_rows }})
                MULTIPLY(scores[i][pair * 2 + n], own[i][step][second], second ? two_keys[n].zw : two_keys[n].xy);
        }
{% if not scales_late %}
        EACH(i, {{ item_rows }}) EACH(j, {{ key_blocks }}) {
            const int at = first + j * 8 + lane % 4 * 2;
            scores[i][j] = scores[i][j] * scale
  {% if stages_mask %}
                + masks[stage * {{ tile_keys // 2 }} + j * 4 + lane % 4].xyxy
  {% elif mask is defined and even_keys %}
                + (float4)({% for n in range(2) %}
                    {{ mask.load("batch", "min(ROW(i, %d), queries - 1)" % n, "min(at, keys - 2)", width=2) }}{{ "," if not loop.last }}
                {% endfor %})
  {% elif mask is defined %}
                + (float4)({% for n in range(4) %}
                    {{ mask.load("batch", "min(ROW(i, %d), queries - 1)" % (n // 2), "min(at + %d, keys - 1)" % (n % 2)) }}{{ "," if not loop.last }}
                {% endfor %})
  {% endif %}
                ;
        }
{% endif %}
        if (first + {{ tile_keys }} > keys) {
            const int left = keys - first - lane % 4 * 2;
            EACH(i, {{ item_rows }}) EACH(j, {{ key_blocks }}) {
                if (j * 8 >= left) scores[i][j].xz = -INFINITY;
                if (j * 8 + 1 >= left) scores[i][j].yw = -INFINITY;
            }
        }
        uint4 weights[{{ item_rows }}][{{ key_blocks // 2 }}];
        EACH(i, {{ item_rows }}) {
            float2 highest = fmax(scores[i][0].xz, scores[i][0].yw);
            EACH(j, {{ key_blocks }}) if (j) highest = fmax(highest, fmax(scores[i][j].xz, scores[i][j].yw));
            EACH(n, 2) {
                highest.x = fmax(highest.x, SWAP_LANES(highest.x, n + 1));
                highest.y = fmax(highest.y, SWAP_LANES(highest.y, n + 1));
            }
            /* With no mask, a positive scale joins the change of base, and peaks are in those units. */
            highest = fmax(peak[i], highest{{ " * (scale * M_LOG2E_F)" if scales_late }});
            const float2 base = highest == -INFINITY ? (float2)0.0f : highest;
            const float2 drop = (peak[i] - base){{ " * M_LOG2E_F" if not scales_late }};
            const float2 fade = (float2)(power_of_two(drop.x), power_of_two(drop.y));
            peak[i] = highest, total[i] *= fade;
            EACH(n, {{ panels * 4 }}) sums[i][n] *= fade.xxyy;
            EACH(j, {{ key_blocks }}) {
                const float4 x = {{ "scores[i][j] * (scale * M_LOG2E_F) - base.xxyy" if scales_late else "(scores[i][j] - base.xxyy) * M_LOG2E_F" }};
                scores[i][j] = (float4)(power_of_two(x.x), power_of_two(x.y), power_of_two(x.z), power_of_two(x.w));
                total[i] += scores[i][j].xz + scores[i][j].yw;
            }
            EACH(j, {{ key_blocks // 2 }}) weights[i][j] = (uint4)(
                pack_halves(scores[i][j * 2].xy), pack_halves(scores[i][j * 2].zw),
                pack_halves(scores[i][j * 2 + 1].xy), pack_halves(scores[i][j * 2 + 1].zw));
        }
        EACH(j, {{ key_blocks // 2 }}) EACH(pair, {{ panels * 2 }}) {
            const uint4 columns = load_transposed(tile + {{ tile_keys * key_pitch }} + j * {{ 16 * value_pitch }} + pair * 2, {{ value_pitch }}, lane);
            EACH(n, 2) EACH(i, {{ item_rows }})
                MULTIPLY(sums[i][pair * 2 + n], weights[i][j], n ? columns.zw : columns.xy);
        }
    }

    EACH(i, {{ item_rows }}) {
        EACH(n, 2) {
            total[i].x += SWAP_LANES(total[i].x, n + 1);
            total[i].y += SWAP_LANES(total[i].y, n + 1);
        }
        const float2 share = 1.0f / total[i];
        EACH(panel, {{ panels }}) {
            /* Four lanes trade their pairs of columns, until each has a block of eight. */
            float4 *four = sums[i] + panel * 4;
            EACH(bit, 2) EACH(n, 2) {
                const int low = bit ? n : n * 2, high = low + bit + 1, upper = lane & bit + 1;
                const float4 a = four[low], b = four[high];
                float4 traded = upper ? a : b;
{% for part in "xyzw" %}
                traded.{{ part }} = SWAP_LANES(traded.{{ part }}, bit + 1);
{% endfor %}
                four[low] = upper ? traded : a, four[high] = upper ? b : traded;
            }
            const int column = panel * 32 + lane % 4 * 8;
{% for row, pair in ((0, "xy"), (1, "zw")) %}
            if ((ROW(i, {{ row }}) < queries) & (column < width)) {
                float8 eight = share.s{{ row }} * (float8)(four[0].{{ pair }}, four[1].{{ pair }}, four[2].{{ pair }}, four[3].{{ pair }});
                {{ guard("eight", "column", 8) }}
                {{ result.store("eight", "batch", "ROW(i, %d)" % row, "column", width=8) }}
            }
{% endfor %}
        }
    }
}
