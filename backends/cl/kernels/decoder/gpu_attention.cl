/* Attention for GPUs. A work-group is one query, or one of `splits` shares of its keys.
 *
 * It is `teams` of `lanes`, and a lane has 8 elements of a key and of a value. In each round a team
 * loads 8 keys with their values, all at once, as waiting for memory is the whole cost. Each
 * team keeps its own running softmax, and the teams meet only at the end. A split leaves its sums,
 * its highest score and its total in `partial`.
 */
{% from "decoder/rotate.cl" import load_source with context %}
{% from "decoder/running_softmax.cl" import locate, base, share with context %}
{% set lanes = [depth, columns] | max // 8 %}
{% set teams = threads // lanes %}
KERNEL_OF({{ threads }}, 1, 1) {
    ARGUMENTS
    LOCAL(float4, exchange, {{ 2 * threads }});
    LOCAL(float, maxima, {{ teams }});
    LOCAL(float, totals, {{ teams }});
    const int item = get_local_id(0), group = get_group_id(0), lane = item % {{ lanes }};
    const int team = min(item / {{ lanes }}, {{ teams - 1 }});
    const int d = min(8 * lane, {{ depth - 8 }}), c = min(8 * lane, {{ columns - 8 }});
    {{ locate("group") }}
    {{ load_source("x", ["head", "query"], "d", 8) }}
    float highest = -INFINITY, total = 0;
    float8 sums = 0;
    /* At least one round, so that every path to the end passes the same barriers. */
    int start = first;
    do {
{% for n in range(8) %}
        const int place{{ n }} = clamp(start + {{ n * teams }} + team, 0, max(end - 1, 0));
        const float8 key{{ n }} = {{ key.load_at("head_keys + place%d * key_step + d" % n, width=8) }};
        const float8 value{{ n }} = {{ value.load_at("head_values + place%d * value_step + c" % n, width=8) }};
{% endfor %}
        float8 scores = {% if mask is defined %}(float8)({% for n in range(8) %}{{ mask.load("head", "query", "place%d" % n) }}{{ ", " if not loop.last }}{% endfor %}){% else %}0{% endif %};
        barrier(CLK_LOCAL_MEM_FENCE);
        const float8 scaled = x * scale;
        float8 dots = (float8)({% for n in range(8) %}dot(scaled.lo, key{{ n }}.lo) + dot(scaled.hi, key{{ n }}.hi){{ ", " if not loop.last }}{% endfor %});
        exchange[item] = dots.lo, exchange[{{ threads }} + item] = dots.hi;
        barrier(CLK_LOCAL_MEM_FENCE);
        dots = 0;
        for (int n = 0; n < {{ depth // 8 }}; n++) {
            /* Each team starts at a lane of its own, so that the teams of a warp meet in no bank. */
            const int other = team * {{ lanes }} + (team + n) % {{ depth // 8 }};
            dots += (float8)(exchange[other], exchange[{{ threads }} + other]);
        }
        const int8 inside = (int8)(0, 1, 2, 3, 4, 5, 6, 7) * {{ teams }} < end - start - team;
        scores = inside ? scores + dots : (float8)(-INFINITY);
        float now = highest;
{% for n in range(8) %}
        now = scores.s{{ n }} > now ? scores.s{{ n }} : now;
{% endfor %}
        const float kept = now > highest ? quick_exp(highest - now) : 1.0f;
        highest = now;
        sums *= kept;
        total *= kept;
        const float8 weights = quick_exp8(scores - {{ base("highest") }});
{% for n in range(8) %}
        if (inside.s{{ n }}) {
            total += weights.s{{ n }};
            sums += (weights.s{{ n }} == weights.s{{ n }} ? weights.s{{ n }} : 0.0f) * value{{ n }};
        }
{% endfor %}
        start += {{ 8 * teams }};
    } while (start < end);
    if (item == team * {{ lanes }}) maxima[team] = highest;
    barrier(CLK_LOCAL_MEM_FENCE);

    float all_highest = -INFINITY;
    for (int other = 0; other < {{ teams }}; other++) all_highest = fmax(all_highest, maxima[other]);
    const float kept = highest < all_highest ? quick_exp(highest - all_highest) : 1.0f;
    exchange[2 * item] = sums.lo * kept, exchange[2 * item + 1] = sums.hi * kept;
    if (item == team * {{ lanes }}) totals[team] = total * kept;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int column = item; column < {{ columns }}; column += {{ threads }}) {
        float sum = 0, all_total = 0;
        for (int other = 0; other < {{ teams }}; other++) {
            sum += ((local const float *)exchange)[other * {{ 8 * lanes }} + column];
            all_total += totals[other];
        }
{% if may_split %}
        if (splits > 1) {
            own[column] = sum;
            if (column == 0) own[{{ columns }}] = all_highest, own[{{ columns + 1 }}] = all_total;
        } else
{% endif %}
        {{ result.store("sum * " ~ share("all_total") | trim, "head", "query", "column") }}
    }
}
