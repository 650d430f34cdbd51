/* Packs a matmul's second operand, [part, k, column], as the weights of `tensor_gemm.cl`.
 *
 * One index takes eight k of two neighbouring columns, which are one lane's share of a step. Zeros
 * fill the steps and the blocks of columns beyond the matrix.
 */
{% include "gpu/warp.cl" %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int lane = index % 32, row = (uint)index / 32 / (uint)all_steps;
        const int step = index / 32 - row * all_steps, part = (uint)row / (uint)all_blocks;
        const int block = row - part * all_blocks, k = step * 32 + lane % 4 * 8;
        uint4 words[2];
        #pragma unroll
        for (int n = 0; n < 2; n++) {
            const int column = block / 2 * 32 + lane / 4 * 4 + block % 2 * 2 + n;
            float8 x = 0.0f;
{% if vectors %}
            if ((k < depth) & (column < columns)) x = {{ matrix.load("part", "column", "k", width=8) }};
{% else %}
  {% for i in range(8) %}
            if ((k + {{ i }} < depth) & (column < columns)) x.s{{ i }} = {{ matrix.load("part", "column", "k + %d" % i) }};
  {% endfor %}
{% endif %}
            {{ "x = fit_half8(x);" if matrix.dtype == "float32" }}
            words[n] = (uint4)(pack_halves(x.s01), pack_halves(x.s23), pack_halves(x.s45), pack_halves(x.s67));
        }
        global uint4 *to = (global uint4 *)fragments + (index - lane) * 2 + lane;
        to[0] = (uint4)(words[0].x, words[1].x, words[0].y, words[1].y);
        to[32] = (uint4)(words[0].z, words[1].z, words[0].w, words[1].w);
    }
}
