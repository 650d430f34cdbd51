/* Attention in one pass over the keys, for any GPU. The scores never reach global memory.
 *
 * A work-group is `threads_m` lines of 8 items, and a line has `item_rows` queries. Keys come 32 at a
 * time. An item scores four of them, and then sums one vector in each 32 columns of the values.
 * Sums are rescaled whenever a query's largest score rises.
 */
{% from "gpu/guard.cl" import guard with context %}
{% set items, tile_rows = threads_m * 8, threads_m * item_rows %}
#define UNROLL {{ '_Pragma("unroll")' if unrolled }}
#define EACH_ROW UNROLL for (int i = 0, row = line; i < {{ item_rows }}; i++, row += {{ threads_m }})

{# Copies `count` rows from `first` to local memory, with zeros beyond the tensor. #}
{% macro stage(target, source, first, count, rows, columns, quads) %}
    UNROLL for (int start = 0; start < {{ count * quads }}; start += {{ items }}) {
        const int row = (start + item) / {{ quads }}, quad = (start + item) % {{ quads }};
        const int at = {{ first }} + row, column = quad * 4;
        if (row < {{ count }})
  {% if ragged %}
            {{ target }}[row][quad] = (float4)({% for lane in range(4) %}
                at < {{ rows }} && column + {{ lane }} < {{ columns }} ? {{ source.load("batch", "at", "column + %d" % lane) }} : 0.0f{{ "," if not loop.last }}
            {% endfor %});
  {% else %}
            {{ target }}[row][quad] = at < {{ rows }} && column < {{ columns }} ? {{ source.load("batch", "at", "column", width=4) }} : (float4)0.0f;
  {% endif %}
    }
{% endmacro %}

KERNEL_OF({{ items }}, 1, 1) {
    ARGUMENTS
    /* Rows of odd length spread a column over the banks. */
    typedef float4 Head[{{ quads + 1 - quads % 2 }}], Values[{{ panels * 8 }}], Weights[10], Peaks[2];
    LOCAL(Head, own_queries, {{ tile_rows }});
    LOCAL(Head, own_keys, 32);
    LOCAL(Values, own_values, 32);
    LOCAL(Weights, weights, {{ tile_rows }});
    LOCAL(Peaks, peaks, {{ tile_rows }});
    const int item = get_local_id(0), line = item / 8, lane = item % 8;
    const int batch = get_group_id(0) / tiles, first_row = get_group_id(0) % tiles * {{ tile_rows }};
    {{ stage("own_queries", query, "first_row", tile_rows, "queries", "depth", quads) }}
    float4 sums[{{ item_rows }}][{{ panels }}];
    float peak[{{ item_rows }}], total[{{ item_rows }}];
    EACH_ROW {
        peak[i] = -INFINITY, total[i] = 0;
        UNROLL for (int panel = 0; panel < {{ panels }}; panel++) sums[i][panel] = 0;
    }

    for (int first = 0; first < keys; first += 32) {
        {{ stage("own_keys", key, "first", 32, "keys", "depth", quads) }}
        {{ stage("own_values", value, "first", 32, "keys", "width", panels * 8) }}
        barrier(CLK_LOCAL_MEM_FENCE);
        float scores[{{ item_rows }}][4];
        EACH_ROW UNROLL for (int j = 0; j < 4; j++) scores[i][j] = 0;
        {{ "#pragma unroll 4" if unrolled }}
        for (int quad = 0; quad < {{ quads }}; quad++)
            EACH_ROW UNROLL for (int j = 0; j < 4; j++) {
                const float4 a = own_queries[row][quad], b = own_keys[lane + j * 8][quad];
                scores[i][j] = scores[i][j] + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
            }
        EACH_ROW {
            float highest = peak[i];
            UNROLL for (int j = 0; j < 4; j++) {
                const int at = first + lane + j * 8;
                const float score = scores[i][j] * scale
                    {{- " + " ~ mask.load("batch", "min(first_row + row, queries - 1)", "min(at, keys - 1)") if mask is defined }};
                scores[i][j] = at < keys ? score : -INFINITY;
                highest = fmax(highest, scores[i][j]);
            }
            ((local float *)peaks[row])[lane] = highest;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_ROW {
            const float4 four = fmax(peaks[row][0], peaks[row][1]);
            const float highest = fmax(fmax(four.x, four.y), fmax(four.z, four.w));
            const float base = highest == -INFINITY ? 0.0f : highest, fade = exp(peak[i] - base);
            peak[i] = highest, total[i] *= fade;
            UNROLL for (int panel = 0; panel < {{ panels }}; panel++) sums[i][panel] *= fade;
            UNROLL for (int j = 0; j < 4; j++) {
                const float weight = exp(scores[i][j] - base);
                ((local float *)weights[row])[lane + j * 8] = weight;
                total[i] += weight;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        {{ "#pragma unroll 4" if unrolled }}
        for (int quad = 0; quad < 8; quad++)
            EACH_ROW UNROLL for (int panel = 0; panel < {{ panels }}; panel++) {
                const float4 four = weights[row][quad];
{% for lane in range(4) %}
                sums[i][panel] += four.s{{ lane }} * own_values[quad * 4 + {{ lane }}][panel * 8 + lane];
{% endfor %}
            }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    EACH_ROW ((local float *)peaks[row])[lane] = total[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_ROW {
        const float4 four = peaks[row][0] + peaks[row][1];
        const float share = 1.0f / (four.x + four.y + four.z + four.w);
        UNROLL for (int panel = 0; panel < {{ panels }}; panel++) {
            const int column = panel * 32 + lane * 4;
            if (first_row + row >= queries || column >= width) continue;
{% if ragged %}
            float lanes[4];
            vstore4(sums[i][panel] * share, 0, lanes);
            for (int n = 0; n < min(4, width - column); n++) {
                {{ guard("lanes[n]", "column + n", 1) }}
                {{ result.store("lanes[n]", "batch", "first_row + row", "column + n") }}
            }
{% else %}
            float4 attended = sums[i][panel] * share;
            {{ guard("attended", "column", 4) }}
            {{ result.store("attended", "batch", "first_row + row", "column", width=4) }}
{% endif %}
        }
    }
}
