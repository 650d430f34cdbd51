{# Functions for every vector width, named with the width: clip, clip4, clip16. NaN passes through. #}
{% include "pocl.cl" %}

INLINE ulong integer_power(ulong base, ulong exponent) {
    ulong product = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) product *= base;
    return product;
}

{% for w in ("", 2, 4, 8, 16) %}
{% set float, int, uint, long = "float" ~ w, "int" ~ w, "uint" ~ w, "long" ~ w %}
INLINE {{ float }} clip{{ w }}({{ float }} x, float low, float high) {
    x = x < low ? ({{ float }})low : x;
    return x > high ? ({{ float }})high : x;
}
INLINE {{ float }} larger{{ w }}({{ float }} a, {{ float }} b) { return (a > b) | (a != a) ? a : b; }
INLINE {{ float }} smaller{{ w }}({{ float }} a, {{ float }} b) { return (a < b) | (a != a) ? a : b; }
INLINE {{ float }} rounded_product{{ w }}({{ float }} a, float b) {
    #pragma OPENCL FP_CONTRACT OFF
    return a * b;
}
/* OpenCL lets a quotient or a root be a few ulp off, so that 41 / 41 may floor to 0. One step on
   the exact remainder gives any result that a float can hold. */
INLINE {{ float }} refined_quotient{{ w }}({{ float }} a, {{ float }} b) {
    const {{ float }} rough = a / b, better = rough + fma(-rough, b, a) / b;
    return (fabs(better) < INFINITY) & (better != rough) ? better : rough;
}
#if defined(ROUNDED_DIVISION) || defined(__FAST_RELAXED_MATH__)
#define exact_quotient{{ w }}(a, b) ((a) / (b))
#define exact_sqrt{{ w }} sqrt
#else
#define exact_quotient{{ w }} refined_quotient{{ w }}
INLINE {{ float }} exact_sqrt{{ w }}({{ float }} x) {
    const {{ float }} rough = sqrt(x), better = rough + fma(-rough, rough, x) / (2.0f * rough);
    return fabs(better) < INFINITY ? better : rough;
}
#endif
INLINE {{ float }} in_steps{{ w }}({{ float }} x, {{ float }} scale) { return exact_quotient{{ w }}(x, scale); }
/* For quantized values: they need only be right within 16 bits, and on the right side beyond. */
#define nearest_step{{ w }}(x) rint(x)
#define step_bits{{ w }}(x) convert_{{ int }}(x)
INLINE {{ float }} modulo{{ w }}({{ float }} a, {{ float }} b) {
    const {{ float }} rest = fmod(a, b);
    return (rest != 0.0f) & ((rest < 0.0f) != (b < 0.0f)) ? rest + b : rest;
}

{% include "transcendental.cl" %}

INLINE {{ float }} fit_half{{ w }}({{ float }} x) {
    return fabs(x) == INFINITY ? x : clip{{ w }}(x, -65504.0f, 65504.0f);
}
{% if w and w < 16 %}
INLINE {{ float }} unpack_halves{{ w }}(uint{{ w // 2 if w > 2 }} words) {
    const ushort{{ w }} bits = as_ushort{{ w }}(words);
    return vload_half{{ w }}(0, (private const half *)&bits);
}
{% endif %}
INLINE {{ float }} round_half{{ w }}({{ float }} x) {
    ushort{{ w }} bits;
    vstore_half{{ w }}(x, 0, (private half *)&bits);
    return vload_half{{ w }}(0, (private half *)&bits);
}
INLINE {{ float }} round_bfloat{{ w }}({{ float }} x) {
    const {{ uint }} bits = as_{{ uint }}(x);
    return x != x ? ({{ float }})NAN : as_{{ float }}((bits + 0x7fffu + (bits >> 16 & 1u)) & 0xffff0000u);
}

/* A sum times multiplier * 2 ** (power - 31), by the roundings of `layers.Rounding`. */
INLINE {{ long }} shift_half_up{{ w }}({{ long }} x, {{ int }} places) {
    const {{ long }} count = convert_{{ long }}(places);
    return (x + (({{ long }})1 << count >> 1)) >> count;
}
INLINE {{ long }} scale_single{{ w }}({{ int }} sum, {{ int }} multiplier, {{ int }} power) {
    return shift_half_up{{ w }}(convert_{{ long }}(sum) * convert_{{ long }}(multiplier), 31 - power);
}
/* The double rounding, for a power that is not positive. */
INLINE {{ int }} scale_down{{ w }}({{ int }} sum, {{ int }} multiplier, {{ int }} power) {
{% if cpu and w in (4, 8, 16) %}
    /* Even and odd lanes apart, so that no lane crosses a register. */
  {% set pairs = "long" ~ w // 2 %}
    const {{ pairs }} sums = as_{{ pairs }}(sum), multipliers = as_{{ pairs }}(multiplier);
    const {{ pairs }} even = (sums << 32 >> 32) * (multipliers << 32 >> 32) + (1L << 30);
    const {{ pairs }} odd = (sums >> 32) * (multipliers >> 32) + (1L << 30);
    const {{ int }} high = as_{{ int }}(as_u{{ pairs }}(even) >> 31 & 0xffffffffUL | as_u{{ pairs }}(odd) << 1 & ~0xffffffffUL);
{% else %}
    const {{ int }} high = convert_{{ int }}(
        (convert_{{ long }}(sum) * convert_{{ long }}(multiplier) + (1L << 30)) >> 31);
{% endif %}
    /* All but the last place, then a half, then the last; a negative value leans down first. */
    const {{ int }} shifts = power >> 31;
    return (((high + (high >> 31 & shifts)) >> (shifts - power)) - shifts) >> -shifts;
}
{% if cpu %}
/* The same in half the steps, for a power below -1. A negative result may be one too high. */
INLINE {{ int }} scale_positive{{ w }}({{ int }} sum, {{ int }} multiplier, {{ int }} power) {
  {% if w in (4, 8, 16) %}
    const {{ pairs }} sums = as_{{ pairs }}(sum), multipliers = as_{{ pairs }}(multiplier);
    const {{ int }} even = as_{{ int }}((sums << 32 >> 32) * (multipliers << 32 >> 32) + (1L << 30));
    const {{ int }} odd = as_{{ int }}((sums >> 32) * (multipliers >> 32) + (1L << 30));
    const {{ int }} top = ({{ int }})({% for lane in range(1, w, 2) %}even.s{{ "%x" % lane }}, odd.s{{ "%x" % lane }}{{ ", " if not loop.last }}{% endfor %});
  {% else %}
    const {{ int }} top = convert_{{ int }}((convert_{{ long }}(sum) * convert_{{ long }}(multiplier) + (1L << 30)) >> 32);
  {% endif %}
    return (top + (({{ int }})1 << (-2 - power))) >> ~power;
}
{% endif %}
INLINE {{ int }} scale_double{{ w }}({{ int }} sum, {{ int }} multiplier, {{ int }} power) {
    const {{ int }} up = power > 0 ? power : ({{ int }})0, limit = ({{ int }})INT_MAX >> up;
    sum = sum > limit ? ({{ int }})INT_MAX : sum < ~limit ? ({{ int }})INT_MIN : sum << up;
    return scale_down{{ w }}(sum, multiplier, power - up);
}
INLINE {{ long }} scale_wide{{ w }}({{ long }} sum, {{ int }} multiplier, {{ int }} power) {
    const {{ long }} shorter = min((convert_{{ long }}(multiplier) + 0x8000L) >> 16, ({{ long }})0x7fff);
    const {{ long }} bounded = clamp(sum, ({{ long }})(-(1L << 47)), ({{ long }})((1L << 47) - 1));
    return shift_half_up{{ w }}(bounded * shorter, max(15 - power, ({{ int }})0));
}

{% endfor %}
{% if not cpu %}
{% include "nvidia.cl" %}
{% endif %}
