/* `warpgroup_gemm.cl` with specialized warpgroups, in work-groups that each take many tiles.
 *
 * The last warpgroup is the producer. It only copies, and runs ahead by up to an even number of
 * `stages`, into the next tile too. The others are `teams` of consumers, `threads_m` warpgroups each.
 * Two teams take tiles in turns, so that one stores its sums while the other has the tensor cores.
 *
 * No barrier joins them. Each buffer has a signal for being filled and one for being emptied, and a
 * team has one for its turn. Waiting for phase 1 of a new signal returns at once.
 */
{% import "gpu/product.cl" as product with context %}
{% include "gpu/warpgroup.cl" %}
{% set team_size, tile_rows = threads_m * 128, threads_m * item_rows * 64 %}
{% set stage_size, loads = (tile_rows + lines) * 8, tile_rows // 8 %}
{{ product.definitions() }}
{% include "gpu/warpgroup_sums.cl" %}

#define ADVANCE stage = stage == {{ stages - 1 }} ? 0 : stage + 1, phase ^= stage == 0

{% macro fetch_weights(iteration, stage) %}
    start_bulk_copy(memory + {{ stage }} * {{ stage_size }} + {{ tile_rows * 8 }},
        (global const uint4 *)(weights + {{ weights.index("part", 0) }}) + ({{ iteration }} * all_columns + first_column) * 8,
        min({{ lines }}, all_columns - first_column) * 8, filled + {{ stage }});
{% endmacro %}

{% macro locate_rows() %}
    int4 places[{{ loads }}];
    UNROLL for (int i = 0; i < {{ loads }}; i++)
        {{ product.locate_row("places[i]", "first_row + item % 64 / 8 + i * 8") }}
{% endmacro %}

{# Starting copies has a fixed cost that would set the pace of a small tile. So each half of the
   producer fills every other buffer, and its two warps take turns to fetch the weights. #}
{% macro produce() %}
    if (stage % 2 == warp % 4 / 2) {
        await_signal(emptied + stage, phase ^ 1);
        const int k = (iteration * 8 + item % 8) * {{ chunk }};
        {{ product.stage_chunks("memory + stage * %d + SWIZZLED(item %% 64 / 8, item %% 8)" % stage_size, loads, 64) }}
        signal_after_copies(filled + stage);
        if (item % 64 == stage / 2 % 2 * 32 && (tile != first_tile || iteration >= early))
            {{ fetch_weights("iteration", "stage") }}
    }
{% endmacro %}

{% macro consume() %}
    await_signal(filled + stage, phase);
    PUBLISH;
    MULTIPLY_STAGE(memory + stage * {{ stage_size }});
{% endmacro %}

KERNEL_OF({{ teams * team_size + 128 }}, 1, 1) {
    ARGUMENTS
    ALIGNED_LOCAL(uint4, memory, {{ local_vectors }});
    local ulong *filled = (local ulong *)(memory + {{ stages * stage_size }});
    local ulong *emptied = filled + {{ stages }}, *turns = emptied + {{ stages }};
    const uint warp = warp_id();
    const int team = warp / {{ threads_m * 4 }}, own_row = warp / 4 % {{ threads_m }} * {{ item_rows * 64 }};
    const int item = get_local_id(0) % {{ team_size }}, first_tile = get_group_id(0);
    /* The first weights need not wait for the layer before. */
    const int early = {{ 0 if emulated else "min(k_iterations, %d)" % stages }};
    if (team == {{ teams }} && item == 0) {
        UNROLL for (int n = 0; n < {{ stages }}; n++) open_signal(filled + n, 64 + 1);
        UNROLL for (int n = 0; n < {{ stages + 2 }}; n++) open_signal(emptied + n, {{ threads_m * 4 }});
        PUBLISH;
        {{ product.locate_tile(tile_rows, lines, "first_tile") }}
        #pragma unroll 1
        for (int n = 0; n < early; n++) {{ fetch_weights("n", "n") }}
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    AWAIT_INPUTS;

{% if emulated %}
    /* Work-items cannot wait for each other's signals here, so the roles alternate. */
    uint stage = 0, phase = 0;
    for (int tile = first_tile, turn = 0; tile < tiles; tile += tile_step, turn++) {
        {{ product.locate_tile(tile_rows, lines, "tile") }}
        {{ locate_rows() }}
        DECLARE_SUMS;
        for (int iteration = 0; iteration < k_iterations; iteration++, ADVANCE) {
            if (team == {{ teams }}) {
                {{ produce() }}
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            if (team == turn % {{ teams }}) {
                {{ consume() }}
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        if (team == turn % {{ teams }}) {
            {{ product.finish(lines // 32, item_rows * 2, 8, team_size) }}
        }
    }
{% else %}
    if (team == {{ teams }}) {
        uint stage = 0, phase = 0;
        #pragma unroll 1
        for (int tile = first_tile; tile < tiles; tile += tile_step) {
            {{ product.locate_tile(tile_rows, lines, "tile") }}
            {{ locate_rows() }}
            #pragma unroll 1
            for (int iteration = 0; iteration < k_iterations; iteration++, ADVANCE) {
                {{ produce() }}
            }
        }
        COMMIT_COPIES;
        AWAIT_COPIES(0);
    } else {
        #pragma unroll 1
        for (uint turn = team; first_tile + turn * tile_step < tiles; turn += {{ teams }}) {
            {{ product.locate_tile(tile_rows, lines, "first_tile + (int)turn * tile_step") }}
            {{ product.prefetch(tile_rows, lines, team_size) }}
            int stage = turn * k_iterations % {{ stages }}, phase = turn * k_iterations / {{ stages }} % 2;
            DECLARE_SUMS;
  {% if teams == 2 %}
            await_signal(turns + team, (turn / 2 + team + 1) % 2);
  {% endif %}
            int iteration = 0, last = 0;
            #pragma unroll 1
            do {
                {{ consume() }}
                AWAIT_PRODUCTS(1);
                if (iteration > 0 && item % 32 == 0) give_signal(emptied + last);
                last = stage, ADVANCE;
            } while (++iteration < k_iterations);
  {% if teams == 2 %}
            if (item % 32 == 0) give_signal(turns + 1 - team);
  {% endif %}
            AWAIT_SUMS;
            if (item % 32 == 0) give_signal(emptied + last);
            {{ product.finish(lines // 32, item_rows * 2, 8, team_size) }}
        }
    }
{% endif %}
}
