/* One product on Hopper's tensor cores, at the far end of as much local memory as a tile may take. */
{% include "gpu/warpgroup.cl" %}

kernel void gpu_warpgroup_probe(global const uint4 *left, global const uint4 *right, global float4 *output) {
    local uint4 memory[{{ local_vectors }}] __attribute__((aligned(1024)));
    local uint4 *a = memory + {{ local_vectors - 1024 }}, *b = a + 512;
    local ulong *signals = (local ulong *)memory;
    if (get_local_id(0) == 0) {
        open_signal(signals, 1);
        open_signal(signals + 1, 1);
        PUBLISH;
        start_bulk_copy(a, left, 512, signals);
        start_bulk_copy(b, right, 64, signals + 1);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    await_signal(signals, 0);
    await_signal(signals + 1, 0);
    float sums[4] = {0};
    BEGIN_PRODUCTS;
    multiply_lines(sums, a, b);
    COMMIT_PRODUCTS;
    AWAIT_PRODUCTS(0);
{% for n in range(4) %}
    SETTLE(sums[{{ n }}]);
{% endfor %}
    output[get_local_id(0)] = vload4(0, sums);
}
