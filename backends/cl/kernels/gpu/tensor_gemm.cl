/* Convolution and matmul as an implicit matrix product, on tensor cores.
 *
 * A work-group is `split_k` teams of `threads_m` x `threads_n` warps, and each warp sums `item_rows` blocks
 * of 8 rows by `item_vectors` blocks of 16 columns. The teams share one tile of the output and
 * split its k: in each K iteration, a team takes `steps` steps of 64 bytes.
 *
 * The weights are the instruction's first operand, packed in the order of its registers, and go
 * straight to them: [part][block][step][half step][lane]. Their k is shuffled so that a lane's
 * share of a row of data is 16 neighbouring bytes, and their columns so that its sums are four
 * neighbours. With `stages`, the data passes through that many buffers in local memory.
 */
{% import "gpu/product.cl" as product with context %}
{% include "gpu/warp.cl" %}
{% set team = threads_m * threads_n * 32 %}
{% set items = team * split_k %}
{% set tile_rows, tile_columns = threads_m * item_rows * 8, threads_n * item_vectors * 16 %}
{% set chunks = split_k * steps * 4 %}
{% set width = 4 if item_vectors > 1 else 2 %}
{{ product.definitions() }}

{# One step past the last holds zeros. #}
{% macro load_weights(target, start) %}
    UNROLL for (int step = 0; step < {{ steps }}; step++) {
        const int at = min({{ start }} + slice * {{ steps }} + step, all_steps) * 64;
        UNROLL for (int j = 0; j < {{ item_vectors * 2 }}; j++)
            {{ target }}[step][j] = (blocks[j / 2] + at)[j % 2 * 32];
    }
{% endmacro %}

{% macro multiply() %}
    UNROLL for (int step = 0; step < {{ steps }}; step++)
        UNROLL for (int i = 0; i < {{ item_rows }}; i += {{ together }}) {
            uint4 own[{{ together }}];
            UNROLL for (int n = 0; n < {{ together }}; n++) own[n] = {{ caller() | trim }};
            UNROLL for (int second = 0; second < 2; second++)
                UNROLL for (int j = 0; j < {{ item_vectors }}; j++)
                    UNROLL for (int n = 0; n < {{ together }}; n++)
                        MULTIPLY(sums[j][i + n], right[step][j * 2 + second], second ? own[n].zw : own[n].xy);
        }
{% endmacro %}

#define PAIR(block, n) ((n) % 2 ? sums[block][(n) / 2].yw : sums[block][(n) / 2].xz)
{% set each = item_rows * 2 %}
{% if width == 4 %}
#define FRAGMENT(n) ({{ sum }}4)(PAIR((n) / {{ each }} * 2, (n) % {{ each }}), PAIR((n) / {{ each }} * 2 + 1, (n) % {{ each }}))
{% else %}
#define FRAGMENT(n) PAIR(0, n)
{% endif %}
#define ROW_OF(n) (first_row + warp_row + (n) % {{ each }} / 2 * 8 + lane % 4 * 2 + (n) % 2)
#define COLUMN_OF(n) ((block / 2 + (n) / {{ each }}) * 32 + lane / 4 * 4 + {{ "block % 2 * 2" if width == 2 else 0 }})
/* Padding is real zero. */
#define FILLER {{ "(uchar)zero * 0x01010101u" if sum == "int" else 0 }}
/* Odd rows trade the halves of each 128 bytes, so that two rows never meet in a bank. */
#define STAGED(row, chunk) ((row) * {{ chunks }} + ((chunk){{ " ^ (row) % 2 * 4" if chunks > 4 }}))

KERNEL_OF({{ items }}, 1, 1) {
    ARGUMENTS
    LOCAL(uint4, memory, {{ local_vectors }});
    WARP_MEMORY({{ items }})
    const int item = get_local_id(0), lane = item % 32;
    const int slice = {{ "item / %d" % team if split_k > 1 else 0 }};
    {{ product.locate_tile(tile_rows, tile_columns) }}
    const int warp_row = item / {{ threads_n * 32 }} % {{ threads_m }} * {{ item_rows * 8 }};
    const int block = first_column / 16 + item / 32 % {{ threads_n }} * {{ item_vectors }};
    global const uint4 *blocks[{{ item_vectors }}];
    {{ sum }}4 sums[{{ item_vectors }}][{{ item_rows }}];
    UNROLL for (int j = 0; j < {{ item_vectors }}; j++) {
        blocks[j] = (global const uint4 *)(weights + {{ weights.index("part", 0) }})
            + min(block + j, all_blocks - 1) * (all_steps + 1) * 64 + lane;
        UNROLL for (int i = 0; i < {{ item_rows }}; i++) sums[j][i] = 0;
    }
    uint4 right[{{ steps }}][{{ item_vectors * 2 }}];

{% if stages %}
  {% set loads, gap = tile_rows * chunks // items, items // chunks %}
    int4 places[{{ loads }}];
    UNROLL for (int i = 0; i < {{ loads }}; i++)
        {{ product.locate_row("places[i]", "first_row + item / %d + i * %d" % (chunks, gap)) }}
  {% macro fetch(start, stage) %}
    if ({{ start }} < all_steps) {
        const int k = (({{ start }}) * 4 + item % {{ chunks }}) * {{ chunk }};
        local uint4 *to = memory + {{ stage }} * {{ tile_rows * chunks }} + STAGED(item / {{ chunks }}, item % {{ chunks }});
        {{ product.stage_chunks("to", loads, items) }}
    }
    COMMIT_COPIES;
  {% endmacro %}
    {{ load_weights("right", "0") if constant_weights }}
    {{ product.prefetch(tile_rows, tile_columns, items) }}
    AWAIT_INPUTS;
    {{ load_weights("right", "0") if not constant_weights }}
    UNROLL for (int stage = 0; stage < {{ stages - 1 }}; stage++) {
        {{ fetch("stage * %d" % (chunks // 4), "stage") }}
    }
    for (int start = 0, stage = 0, spare = {{ stages - 1 }}; start < all_steps; start += {{ chunks // 4 }}) {
        uint4 next[{{ steps }}][{{ item_vectors * 2 }}];
        {{ load_weights("next", "start + %d" % (chunks // 4)) }}
        AWAIT_COPIES({{ stages - 2 }});
        barrier(CLK_LOCAL_MEM_FENCE);
        {{ fetch("start + %d" % ((stages - 1) * chunks // 4), "spare") }}
        local const uint4 *left = memory + stage * {{ tile_rows * chunks }} + warp_row * {{ chunks }};
  {% call multiply() %}
        (left + STAGED(lane / 4, (slice * {{ steps }} + step) * 4 + lane % 4))[(i + n) * {{ 8 * chunks }}]
  {% endcall %}
        UNROLL for (int step = 0; step < {{ steps }}; step++)
            UNROLL for (int j = 0; j < {{ item_vectors * 2 }}; j++) right[step][j] = next[step][j];
        spare = stage;
        stage = stage == {{ stages - 1 }} ? 0 : stage + 1;
    }
{% else %}
    int4 places[{{ item_rows }}];
    UNROLL for (int i = 0; i < {{ item_rows }}; i++)
        {{ product.locate_row("places[i]", "first_row + warp_row + i * 8 + lane / 4") }}
    {{ product.prefetch(tile_rows, tile_columns, items) }}
    AWAIT_INPUTS;
    for (int start = 0; start < all_steps; start += {{ chunks // 4 }}) {
        {{ load_weights("right", "start") }}
        uint4 left[{{ steps }}][{{ item_rows }}];
        UNROLL for (int step = 0; step < {{ steps }}; step++) {
            const int first = ((start + slice * {{ steps }} + step) * 4 + lane % 4) * {{ chunk }};
  {% if filtered is defined %}
            float8 values[{{ item_rows }}];
            {{ product.filter("values", item_rows, "first_row + warp_row + i * 8 + lane / 4", "first", 8) }}
            UNROLL for (int i = 0; i < {{ item_rows }}; i++) {
                const float8 eight = {{ "fit_half8" if not rounds }}(values[i]);
                left[step][i] = PACK_HALVES(eight);
            }
  {% elif prologue is defined %}
            {{ product.compute("left[step]", item_rows, "first", 8) }}
  {% elif gathers %}
    {% set element = "uchar" if sum == "int" else "float" %}
            {{ element }} values[{{ item_rows }}][{{ chunk }}];
            UNROLL for (int n = 0; n < {{ chunk }}; n++) {
                const int k = first + n;
                {{ product.locate_k("along", "k") }}
                UNROLL for (int i = 0; i < {{ item_rows }}; i++) {
                    const int4 place = places[i] + along;
                    values[i][n] = INSIDE(place) & (k < depth) ? {{ data.load_at("data + place.w", to=sum) }} : {{ "zero" if sum == "int" else 0 }};
                }
            }
            UNROLL for (int i = 0; i < {{ item_rows }}; i++)
    {% if kinds[1] == "f16" %}
      {% set fit = "fit_half2" if data.dtype == "float32" else "" %}
                left[step][i] = (uint4)({% for n in range(4) %}pack_halves({{ fit }}(vload2({{ n }}, values[i]))){{ ", " if not loop.last }}{% endfor %});
    {% else %}
                left[step][i] = as_uint4(vload{{ chunk }}(0, values[i]));
    {% endif %}
  {% else %}
            {{ product.locate_k("along", "first") }}
            UNROLL for (int i = 0; i < {{ item_rows }}; i++) {
                const int4 place = places[i] + along;
                left[step][i] = INSIDE(place) & (first < depth) ? *(global const uint4 *)(data + place.w) : (uint4)(FILLER);
            }
  {% endif %}
        }
        {{ "ISSUE_LOADS;" if split_k > 1 or summed is defined }}
  {% call multiply() %}
        left[step][i + n]
  {% endcall %}
    }
{% endif %}
{% if summed is defined %}
  {% include "gpu/normalize.cl" %}
{% else %}
    {{ product.finish((item_vectors + 1) // 2, each, width, team) }}
{% endif %}
}
