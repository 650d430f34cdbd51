/* One product of halves on tensor cores, with the other instructions that their kernels use. */
{% include "gpu/warp.cl" %}

kernel void gpu_probe(global const uint4 *left, global const uint2 *right, global float4 *output) {
    local uint4 staged[32];
    WARP_MEMORY(32)
    const int lane = get_local_id(0);
    start_copy(staged + lane, left + lane, 1);
    COMMIT_COPIES;
    AWAIT_COPIES(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    float4 sums = 0;
    MULTIPLY(sums, staged[lane], right[lane]);
    sums.x = SWAP_LANES(SWAP_LANES(sums.x, 1), 1);
    output[lane] = sums;
}
