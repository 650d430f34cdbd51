{# NVIDIA's library moves a vector of halves one at a time, and its compiler takes twice the
   instructions that a clip or a rescaling needs. From compute capability 8.0, these take their place. #}
#ifdef NVIDIA_AMPERE
INLINE float2 unpack_pair(uint bits) {
    float low, high;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(low), "=f"(high) : "r"(bits));
    return (float2)(low, high);
}
INLINE uint pack_pair(float2 pair) {
    uint bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(pair.y), "f"(pair.x));
    return bits;
}
INLINE float4 unpack_pair2(uint2 bits) { return (float4)(unpack_pair(bits.x), unpack_pair(bits.y)); }
INLINE uint2 pack_pair2(float4 x) { return (uint2)(pack_pair(x.lo), pack_pair(x.hi)); }
INLINE float8 unpack_pair4(uint4 bits) { return (float8)(unpack_pair2(bits.lo), unpack_pair2(bits.hi)); }
INLINE uint4 pack_pair4(float8 x) { return (uint4)(pack_pair2(x.lo), pack_pair2(x.hi)); }
{% for w, words in ((2, ""), (4, 2), (8, 4)) %}
#define unpack_halves{{ w }} unpack_pair{{ words }}
#define round_half{{ w }}(x) unpack_pair{{ words }}(pack_pair{{ words }}(x))
#define vloada_half{{ w }}(index, pointer) unpack_pair{{ words }}(((global const uint{{ words }} *)(pointer))[index])
#define vstorea_half{{ w }}(value, index, pointer) (((global uint{{ words }} *)(pointer))[index] = pack_pair{{ words }}(value))
{% endfor %}

INLINE float short_clip(float x, float low, float high) {
    float clipped;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(clipped) : "f"(x), "f"(low));
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(clipped) : "f"(high));
    return clipped;
}
{% for w, lower in ((2, ""), (4, 2), (8, 4)) %}
INLINE float{{ w }} short_clip{{ w }}(float{{ w }} x, float low, float high) {
    return (float{{ w }})(short_clip{{ lower }}(x.lo, low, high), short_clip{{ lower }}(x.hi, low, high));
}
{% endfor %}
{% for w in ("", 2, 4, 8) %}
/* The product brings back an infinity, and is too small to change any other half. */
INLINE float{{ w }} short_fit_half{{ w }}(float{{ w }} x) {
    return fma(x, (float{{ w }})FLT_MIN, short_clip{{ w }}(x, -65504.0f, 65504.0f));
}
/* The driver's own division, without the branch that it takes for extreme exponents. */
INLINE float{{ w }} short_in_steps{{ w }}(float{{ w }} x, float{{ w }} scale) {
    const float{{ w }} inverse = 1.0f / scale, rough = x * inverse;
    return fabs(rough) < INFINITY ? fma(fma(-rough, scale, x), inverse, rough) : rough;
}
#define in_steps{{ w }} short_in_steps{{ w }}
#define clip{{ w }} short_clip{{ w }}
#define fit_half{{ w }} short_fit_half{{ w }}
{% endfor %}

/* Conversions run at an eighth of the rate of additions. Adding 1.5 * 2 ** 23 rounds too, and
   leaves the whole number in the low bits. */
INLINE float short_nearest_step(float x) {
    float nearest;
    asm("add.rn.f32 %0, %1, 0f4B400000; sub.rn.f32 %0, %0, 0f4B400000;" : "=f"(nearest) : "f"(x));
    return nearest;
}
{% for w, lower in ((2, ""), (4, 2), (8, 4)) %}
INLINE float{{ w }} short_nearest_step{{ w }}(float{{ w }} x) {
    return (float{{ w }})(short_nearest_step{{ lower }}(x.lo), short_nearest_step{{ lower }}(x.hi));
}
#undef nearest_step{{ w }}
#undef step_bits{{ w }}
#define nearest_step{{ w }} short_nearest_step{{ w }}
#define step_bits{{ w }}(x) as_int{{ w }}((x) + 0x1.8p23f)
{% endfor %}

/* 1 / (1 + 2 ** y), in the hardware's own approximations. */
INLINE float short_logistic(float y) {
    asm("ex2.approx.ftz.f32 %0, %0; add.f32 %0, %0, 0f3F800000; rcp.approx.ftz.f32 %0, %0;" : "+f"(y));
    return y;
}
INLINE float short_sigmoid(float x) { return short_logistic(x * -M_LOG2E_F); }
/* x times the sigmoid of an odd polynomial, fitted to under half the last place of a half. */
INLINE float short_gelu(float x) {
    const float s = x * x;
    return x * short_logistic(x * ((((-1.3429022e-6f * s + 3.793987e-5f) * s + 7.877649e-4f) * s - 0.10652827f) * s - 2.3009768f));
}
{% for name in ("sigmoid", "gelu") %}
#define {{ name }}_for_half short_{{ name }}
  {% for w, lower in ((2, ""), (4, 2), (8, 4)) %}
INLINE float{{ w }} short_{{ name }}{{ w }}(float{{ w }} x) {
    return (float{{ w }})(short_{{ name }}{{ lower }}(x.lo), short_{{ name }}{{ lower }}(x.hi));
}
#define {{ name }}_for_half{{ w }} short_{{ name }}{{ w }}
  {% endfor %}
{% endfor %}

/* Into the cache that all compute units share, so it is harmless before the data is written. */
#define PREFETCH(pointer) asm volatile("prefetch.global.L2 [%0];" :: "l"((ulong)(pointer)))
/* The assembler saves registers by putting loads off, even where their latency is all the cost. */
#define ISSUE_LOADS asm volatile("membar.cta;" ::: "memory")
/* The compiler would move a sum into the branch that stores it, and keep all its terms till then. */
INLINE float computed_here(float x) {
    asm volatile("" : "+f"(x));
    return x;
}
{% for w, lower in ((2, ""), (4, 2), (8, 4)) %}
INLINE float{{ w }} computed_here{{ w }}(float{{ w }} x) {
    return (float{{ w }})(computed_here{{ lower }}(x.lo), computed_here{{ lower }}(x.hi));
}
{% endfor %}
#else
#define PREFETCH(pointer)
#define ISSUE_LOADS
{% for w in ("", 2, 4, 8) %}
#define computed_here{{ w }}(x) (x)
{% endfor %}
#endif
