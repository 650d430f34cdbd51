{# exp, erf, sigmoid and tanh at width `w`: within 8 ulp, and right at the infinities and NaN. #}
{% macro polynomial(x, coefficients) -%}
    {{ "(" * (coefficients | length - 1) }}{{ coefficients[-1] }}f
    {%- for c in coefficients[-2::-1] %} * {{ x }} + {{ c }}f){% endfor %}
{%- endmacro %}

{# An odd function that levels out at 1: x times a ratio of polynomials in its square, fitted for
   the least relative error up to `level`. #}
{% macro levelling(name, level, above, below) %}
INLINE {{ float }} {{ name }}{{ w }}({{ float }} x) {
    const {{ float }} square = x * x;
    const {{ float }} y = quotient{{ w }}(x * {{ polynomial("square", above) }},
        {{ polynomial("square", below) }});
    return clip{{ w }}(square > {{ level }}f * {{ level }}f ? x : y, -1.0f, 1.0f);
}
{% endmacro %}

{% if cpu %}
INLINE {{ float }} quotient{{ w }}({{ float }} a, {{ float }} b) { return a / b; }

/* 2 ** n * exp(rest). The power goes on in two halves, so that it can overflow and underflow. */
INLINE {{ float }} quick_exp{{ w }}({{ float }} x) {
    /* Some processors are slow to underflow, and masked scores all would. */
    const {{ float }} safe = x < -104.0f ? ({{ float }})0.0f : x > 89.0f ? ({{ float }})89.0f : x;
    /* Adding 1.5 * 2 ** 23 leaves the nearest whole number in the low bits. */
    const {{ int }} n = as_{{ int }}(safe * M_LOG2E_F + 0x1.8p23f) - 0x4b400000;
    const {{ float }} whole = convert_{{ float }}(n);
    const {{ float }} rest = whole * -1.42860677e-6f + (whole * -0.693145752f + safe);
    const {{ float }} power =
        {{ polynomial("rest", (1.0, 1.0, 0.49999994, 0.1666652, 0.041668393, 0.008368757, 0.0013814517)) }};
    const {{ int }} low = n >> 1;
    const {{ float }} y = as_{{ float }}(as_{{ uint }}(low + 127) << 23) * power
        * as_{{ float }}(as_{{ uint }}(n - low + 127) << 23);
    return x < -104.0f ? ({{ float }})0.0f : y;
}
{% else %}
/* For a divisor of at least 1. One step of Newton's method mends a device's rough reciprocal. */
INLINE {{ float }} quotient{{ w }}({{ float }} a, {{ float }} b) {
    const {{ float }} rough = native_recip(b);
    return a * (rough == 0.0f ? rough : (1.0f - b * rough) * rough + rough);
}

INLINE {{ float }} quick_exp{{ w }}({{ float }} x) { return exp(x); }
{% endif %}

INLINE {{ float }} sigmoid{{ w }}({{ float }} x) { return quotient{{ w }}(1.0f, 1.0f + quick_exp{{ w }}(-x)); }
{{ levelling("quick_erf", 3.84,
    (1.1283791, 0.18558195, 0.0509999, 0.003422454, 0.00022913198),
    (1.0, 0.49780035, 0.11113468, 0.0140996175, 0.001020848, 2.3511653e-05, -1.1740721e-07)) }}
INLINE {{ float }} gelu{{ w }}({{ float }} x) { return 0.5f * x * (1.0f + quick_erf{{ w }}(x * M_SQRT1_2_F)); }
{% if not cpu %}
/* For a result that is stored as a half, which a driver's own file may compute more roughly. */
INLINE {{ float }} gelu_for_half{{ w }}({{ float }} x) { return gelu{{ w }}(x); }
INLINE {{ float }} sigmoid_for_half{{ w }}({{ float }} x) { return sigmoid{{ w }}(x); }
{% endif %}
{{ levelling("safe_tanh", 8.7,
    (1.0, 0.1340047, 0.0035187467, 2.0993879e-05, 1.38976946e-08),
    (1.0, 0.4673379, 0.025964905, 0.00033236525, 7.9965537e-07)) }}
