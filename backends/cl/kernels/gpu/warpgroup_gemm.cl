/* Convolution and matmul as an implicit matrix product, on Hopper's asynchronous tensor cores.
 *
 * A work-group is `threads_m` warpgroups, each summing `item_rows` blocks of 64 rows by all `lines`
 * columns of the tile, 128 bytes of k in a K iteration. Both operands pass through `stages` buffers in
 * local memory. With `overlap`, an iteration starts before the last has ended, and so holds one more.
 *
 * Weights are [part][K iteration][column], in the layout of those buffers, so that one bulk copy brings a
 * tile's.
 */
{% import "gpu/product.cl" as product with context %}
{% include "gpu/warpgroup.cl" %}
{% set items, tile_rows = threads_m * 128, threads_m * item_rows * 64 %}
{% set stage_size, ahead = (tile_rows + lines) * 8, stages - 1 - overlap %}
{% set loads = item_rows * 4 %}
{{ product.definitions() }}
{% include "gpu/warpgroup_sums.cl" %}

{% macro fetch(iteration, stage) %}
    if ({{ iteration }} < k_iterations) {
        local uint4 *buffer = memory + {{ stage }} * {{ stage_size }};
        if (item == 0)
            start_bulk_copy(buffer + {{ tile_rows * 8 }}, right + ({{ iteration }}) * all_columns * 8,
                min({{ lines }}, all_columns - first_column) * 8, signals + {{ stage }});
        const int k = (({{ iteration }}) * 8 + item % 8) * {{ chunk }};
        {{ product.stage_chunks("buffer + SWIZZLED(item / 8, item % 8)", loads, items) }}
    }
    COMMIT_COPIES;
{% endmacro %}

KERNEL_OF({{ items }}, 1, 1) {
    ARGUMENTS
    ALIGNED_LOCAL(uint4, memory, {{ local_vectors }});
    local ulong *signals = (local ulong *)(memory + {{ stages * stage_size }});
    const int item = get_local_id(0), own_row = {{ "warp_id() / 4 * %d" % (item_rows * 64) if threads_m > 1 else 0 }};
    {{ product.locate_tile(tile_rows, lines) }}
    global const uint4 *right = (global const uint4 *)(weights + {{ weights.index("part", 0) }}) + first_column * 8;
    if (item == 0) {
        UNROLL for (int stage = 0; stage < {{ stages }}; stage++) open_signal(signals + stage, 1);
        PUBLISH;
    }
    int4 places[{{ loads }}];
    UNROLL for (int i = 0; i < {{ loads }}; i++)
        {{ product.locate_row("places[i]", "first_row + item / 8 + i * %d" % (items // 8)) }}
    {{ product.prefetch(tile_rows, lines, items) }}
    AWAIT_INPUTS;
    UNROLL for (int stage = 0; stage < {{ ahead }}; stage++) {
        {{ fetch("stage", "stage") }}
    }
    DECLARE_SUMS;

    int iteration = 0, stage = 0, spare = {{ ahead }}, phase = 0;
    #pragma unroll 1
    do {
        AWAIT_COPIES({{ ahead - 1 }});
        PUBLISH;
        barrier(CLK_LOCAL_MEM_FENCE);
        await_signal(signals + stage, phase);
        MULTIPLY_STAGE(memory + stage * {{ stage_size }});
        {{ fetch("iteration + %d" % ahead, "spare") }}
        AWAIT_PRODUCTS({{ overlap }});
        spare = spare == {{ stages - 1 }} ? 0 : spare + 1;
        stage = stage == {{ stages - 1 }} ? 0 : stage + 1;
        phase ^= stage == 0;
    } while (++iteration < k_iterations);
    AWAIT_SUMS;
    {{ product.finish(lines // 32, item_rows * 2, 8, items) }}
}
