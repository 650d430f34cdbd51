/* Attention for CPUs. An index is one query, or one of `splits` shares of its keys.
 *
 * Vectors run along the depth. Scores are made for 8 keys at a time, and a running softmax takes
 * them in blocks of 128. A split leaves its sums, its highest score and its total in `partial`.
 */
{% from "decoder/rotate.cl" import load_source with context %}
{% from "decoder/running_softmax.cl" import locate, base, share with context %}
{% include "cpu/intrinsics.cl" %}

/* Sums of neighbouring lanes, in each half apart, as one instruction of AVX gives them. */
INLINE float8 paired(float8 a, float8 b) {
    return (float8)(a.s02, b.s02, a.s46, b.s46) + (float8)(a.s13, b.s13, a.s57, b.s57);
}

KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        {{ locate("index") }}
        float8 scaled[{{ depth // 8 }}], scores[16];
        #pragma nounroll
        for (int d = 0; d < {{ depth }}; d += 8) {
            {{ load_source("x", ["head", "query"], "d", 8) }}
            scaled[d / 8] = x * scale;
        }
        float highest = -INFINITY;
        float8 totals = 0, sums[{{ columns // 8 }}];
        for (int c = 0; c < {{ columns // 8 }}; c++) sums[c] = 0;

        for (int start = first; start < end; start += 128) {
            const int count = min(end - start, 128);
            float8 greatest = highest;
            for (int k = 0; k < count; k += 8) {
{% for n in range(8) %}
                const int place{{ n }} = min(start + k + {{ n }}, end - 1);
                global const {{ key.stored }} *const key{{ n }} = head_keys + (long)place{{ n }} * key_step;
                float8 dot{{ n }} = 0;
{% endfor %}
                for (long d = 0; d < {{ depth }}; d += 8) {
                    FETCH(head_values + (long)place0 * value_step + 8 * d);
                    FETCH(head_values + (long)place0 * value_step + 8 * d + 32);
{% for n in range(8) %}
                    dot{{ n }} += scaled[d / 8] * {{ key.load_at("key%d + d" % n, width=8) }};
{% endfor %}
                }
                const float8 low = paired(paired(dot0, dot1), paired(dot2, dot3));
                const float8 high = paired(paired(dot4, dot5), paired(dot6, dot7));
                float8 score = (float8)(low.lo, high.lo) + (float8)(low.hi, high.hi);
{% if mask is defined %}
                score += (float8)({% for n in range(8) %}{{ mask.load("head", "query", "place%d" % n) }}{{ ", " if not loop.last }}{% endfor %});
{% endif %}
                scores[k / 8] = score = (int8)(0, 1, 2, 3, 4, 5, 6, 7) < count - k ? score : (float8)(-INFINITY);
                greatest = score > greatest ? score : greatest;
            }
            const float4 four = greatest.lo > greatest.hi ? greatest.lo : greatest.hi;
            const float2 two = four.lo > four.hi ? four.lo : four.hi;
            const float now = two.x > two.y ? two.x : two.y;
            const float kept = now > highest ? quick_exp(highest - now) : 1.0f;
            highest = now;
            totals *= kept;
            for (int k = 0; k < count; k += 8) {
                const float8 weights = quick_exp8(scores[k / 8] - {{ base("highest") }});
                totals += weights;
                scores[k / 8] = weights == weights ? weights : (float8)0.0f;
            }
{% for part in range(0, columns // 8, 8) %}
  {% set own = range(part, [part + 8, columns // 8] | min) %}
            {
  {% for c in own %}
                float8 sum{{ c }} = sums[{{ c }}] * kept;
  {% endfor %}
                global const {{ value.stored }} *values = head_values + (long)start * value_step;
                for (int k = 0; k < count; k++, values += value_step) {
                    const float weight = ((const float *)scores)[k];
  {% for c in own %}
                    sum{{ c }} += weight * {{ value.load_at("values + %d" % (8 * c), width=8) }};
  {% endfor %}
                }
  {% for c in own %}
                sums[{{ c }}] = sum{{ c }};
  {% endfor %}
            }
{% endfor %}
        }

        const float total = (totals.s0 + totals.s1) + (totals.s2 + totals.s3) + (totals.s4 + totals.s5) + (totals.s6 + totals.s7);
{% if may_split %}
        if (splits > 1) {
            for (int c = 0; c < {{ columns // 8 }}; c++) vstore8(sums[c], c, own);
            own[{{ columns }}] = highest, own[{{ columns + 1 }}] = total;
            continue;
        }
{% endif %}
        const float share = {{ share("total") }};
        #pragma nounroll
        for (int c = 0; c < {{ columns // 8 }}; c++) {{ result.store("sums[c] * share", "head", "query", "8 * c", width=8) }}
    }
}
