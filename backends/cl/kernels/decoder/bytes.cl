/* Rounding data to signed bytes, and multiplying those by 4-bit codes on a CPU. */
{% include "cpu/intrinsics.cl" %}

INLINE float sum_of8(float8 x) {
    const float4 quads = x.lo + x.hi;
    const float2 pairs = quads.lo + quads.hi;
    return pairs.x + pairs.y;
}

/* A block's step, from its magnitudes and its `x - x`, which is NaN unless x is finite. */
INLINE float step_of(float16 magnitudes, float16 differences) {
    const float8 eight = magnitudes.lo > magnitudes.hi ? magnitudes.lo : magnitudes.hi;
    const float4 four = eight.lo > eight.hi ? eight.lo : eight.hi;
    const float2 two = four.lo > four.hi ? four.lo : four.hi;
    return (two.x > two.y ? two.x : two.y) / 127.0f + sum_of8(differences.lo + differences.hi);
}

/* A step too small to invert counts as a block of zeros. */
INLINE float inverse_of(float step) { return step >= FLT_MIN ? 1.0f / step : 0.0f; }

/* `pair_sums` adds the products of neighbouring unsigned and signed bytes, and `quad_sums` adds
 * neighbouring results of that. */
#if defined(__clang__) && defined(__AVX2__)
typedef char x86_bytes __attribute__((vector_size(32)));
typedef short x86_shorts __attribute__((vector_size(32)));
INLINE short16 pair_sums(uint8 unsigneds, int8 signeds) {
    return __builtin_astype(__builtin_ia32_pmaddubsw256(
        __builtin_astype(unsigneds, x86_bytes), __builtin_astype(signeds, x86_bytes)), short16);
}
INLINE int8 quad_sums(short16 pairs) {
    return __builtin_astype(__builtin_ia32_pmaddwd256(
        __builtin_astype(pairs, x86_shorts), __builtin_astype((short16)1, x86_shorts)), int8);
}
#else
INLINE short16 pair_sums(uint8 unsigneds, int8 signeds) {
    const short16 a = as_short16(unsigneds), b = as_short16(signeds);
    return (a & (short)255) * (b << 8 >> 8) + (a >> 8) * (b >> 8);
}
INLINE int8 quad_sums(short16 pairs) { return convert_int8(pairs.even) + convert_int8(pairs.odd); }
#endif

/* Keeps the compiler from reordering a chain of sums into more registers than there are. */
#if defined(__clang__) && defined(__AVX2__) && !defined(NO_INLINE_ASM)
#define SETTLE(sums) __asm__("" : "+x"(sums))
#else
#define SETTLE(sums)
#endif

