/* Attention for GPUs. A work-group is one query, or one of `splits` shares of its keys.
 *
 * In each round every work-item scores one key, and the group updates its running softmax. The items
 * then regroup as [part, 4 columns], and each part adds up its own share of those keys' values. The
 * parts meet at the end. A split leaves its sums, its highest score and its total in `partial`.
 */
{% from "decoder/rotate.cl" import load_source with context %}
{% from "decoder/running_softmax.cl" import locate, base, share with context %}
{% set quads = columns // 4 %}
{% set parts = threads // quads %}
KERNEL_OF({{ threads }}, 1, 1) {
    ARGUMENTS
    LOCAL(float4, scaled, {{ depth // 4 }});
    LOCAL(float4, part_sums, {{ threads }});
    LOCAL(float, part_totals, {{ threads }});
    LOCAL(float, scores, {{ threads }});
    LOCAL(float, maxima, 16);
    const int item = get_local_id(0), group = get_group_id(0), quad = item % {{ quads }}, part = item / {{ quads }};
    {{ locate("group") }}
    if (item < {{ depth // 4 }}) {
        const int d = 4 * item;
        {{ load_source("x", ["head", "query"], "d", 4) }}
        scaled[item] = x * scale;
    }
    float highest = -INFINITY, total = 0;
    float4 sums = 0;
    /* At least one round, so that every path to the end passes the same barriers. */
    int start = first;
    do {
        barrier(CLK_LOCAL_MEM_FENCE);
        float score = -INFINITY;
        if (start + item < end) {
            global const {{ key.stored }} *const own_key = head_keys + (start + item) * key_step;
            float4 dots = 0;
            for (int d = 0; d < {{ depth // 4 }}; d++) dots += scaled[d] * {{ key.load_at("own_key + 4 * d", width=4) }};
            score = (dots.x + dots.y) + (dots.z + dots.w){{ " + " ~ mask.load("head", "query", "start + item") if mask is defined }};
        }
        scores[item] = score;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < 16) {
            float greatest = highest;
            for (int k = item; k < {{ threads }}; k += 16) greatest = scores[k] > greatest ? scores[k] : greatest;
            maxima[item] = greatest;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        float now = highest;
        for (int k = 0; k < 16; k++) now = maxima[k] > now ? maxima[k] : now;
        const float kept = now > highest ? quick_exp(highest - now) : 1.0f;
        highest = now;
        sums *= kept;
        total *= kept;
        const int count = part < {{ parts }} ? min(end - start, {{ threads }}) : 0;
        for (int k = part; k < count; k += {{ parts }}) {
            const float weight = quick_exp(scores[k] - {{ base("highest") }});
            total += weight;
            sums += (weight == weight ? weight : 0.0f)
                * {{ value.load_at("head_values + (start + k) * value_step + 4 * quad", width=4) }};
        }
        start += {{ threads }};
    } while (start < end);
    part_sums[item] = sums, part_totals[item] = total;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (part == 0) {
        float4 all_sums = 0;
        float all_total = 0;
        for (int other = quad; other < {{ parts * quads }}; other += {{ quads }})
            all_sums += part_sums[other], all_total += part_totals[other];
{% if splits > 1 %}
        vstore4(all_sums, quad, own);
        if (quad == 0) own[{{ columns }}] = highest, own[{{ columns + 1 }}] = all_total;
{% else %}
        {{ result.store("all_sums * " ~ share("all_total") | trim, "head", "query", "4 * quad", width=4) }}
{% endif %}
    }
}
