/* Attention for CPUs. One index is two vectors of the queries of one head.
 *
 * Each lane is a query from start to end, so the softmax needs no sum across lanes, and keys and
 * values are broadcast from where they lie. `held` has the queries as [depth, 2], and then their
 * scores as [key, 2]. Queries, keys and columns past the end repeat the last. With `short`,
 * there may be fewer queries than one vector has lanes.
 */
{% set vector = "float" ~ (width if width > 1 else "") %}

{# `height` rows of the product of a broadcast matrix, from the caller, and `length` pairs. #}
{% macro multiply(pairs, length) %}
{% for m in range(height) %}
{{ vector }} left{{ m }} = 0, right{{ m }} = 0;
{% endfor %}
for (long i = 0; i < {{ length }}; i++) {
{% for m in range(height) %}
    const float factor{{ m }} = {{ caller(m) | trim }};
    left{{ m }} += factor{{ m }} * {{ pairs }}[2 * i], right{{ m }} += factor{{ m }} * {{ pairs }}[2 * i + 1];
{% endfor %}
}
{% endmacro %}

KERNEL {
    ARGUMENTS
    local {{ vector }} held[{{ held_vectors }}];
    local {{ vector }} *const scores = held + 2 * max(depth, {{ height }});
    local float *const lanes = (local float *)held;
    FOR_EACH(index) {
        const int batch = index / tiles, first = (index - batch * tiles) * {{ 2 * width }};
        const int last_row = max(queries - {{ width }}, 0);
        const int left_row = min(first, last_row), right_row = min(first + {{ width }}, last_row);
        for (int lane = 0; lane < {{ 2 * width }}; lane++) {
            const int row = min(lane < {{ width }} ? left_row + lane : right_row + lane - {{ width }}, queries - 1);
            /* A vector scatter is slower than its stores one by one. */
            #pragma clang loop vectorize(disable)
            for (int d = 0; d < depth; d++) lanes[d * {{ 2 * width }} + lane] = {{ query.load("batch", "row", "d") }};
        }

        {{ vector }} left_highest = -INFINITY, right_highest = -INFINITY;
        for (int k = 0; k < keys; k += {{ height }}) {
{% for m in range(height) %}
            global const {{ key.stored }} *const key{{ m }} = key + {{ key.index("batch", "min(k + %d, keys - 1)" % m, 0) }};
{% endfor %}
            {% call(m) multiply("held", "depth") %}{{ key.load_at("key%d + i" % m) }}{% endcall %}
{% for m in range(height) %}
  {% for side in ("left", "right") %}
            {{ side }}{{ m }} *= scale;
    {% if mask is defined and short and mask.last != "zero" %}
            {{ side }}{{ m }} += ({{ vector }})({% for lane in range(width) %}{{ mask.load("batch", "min(k + %d, keys - 1)" % m, "min(%s_row + %d, queries - 1)" % (side, lane)) }}{{ ", " if not loop.last }}{% endfor %});
    {% elif mask is defined %}
            {{ side }}{{ m }} += {{ mask.load("batch", "min(k + %d, keys - 1)" % m, side ~ "_row", width=width) }};
    {% endif %}
            scores[2 * (k + {{ m }}) + {{ loop.index0 }}] = {{ side }}{{ m }};
            {{ side }}_highest = {{ side }}{{ m }} > {{ side }}_highest ? {{ side }}{{ m }} : {{ side }}_highest;
  {% endfor %}
{% endfor %}
        }

        {{ vector }} left_total = 0, right_total = 0;
        for (int k = 0; k < keys; k++) {
            left_total += scores[2 * k] = quick_exp{{ width if width > 1 }}(scores[2 * k] - left_highest);
            right_total += scores[2 * k + 1] = quick_exp{{ width if width > 1 }}(scores[2 * k + 1] - right_highest);
        }
        const {{ vector }} left_share = 1.0f / left_total, right_share = 1.0f / right_total;

        for (int next = 0; next < columns; next += {{ height }}) {
            const int column = min(next, columns - {{ height }});
            global const {{ value.stored }} *const values = value + {{ value.index("batch", 0, "column") }};
            {% call(m) multiply("scores", "keys") %}{{ value.load_at("values + i * value_step + %d" % m) }}{% endcall %}
{% for m in range(height) %}
            held[{{ 2 * m }}] = left{{ m }} * left_share, held[{{ 2 * m + 1 }}] = right{{ m }} * right_share;
{% endfor %}
            #pragma nounroll
            for (int lane = 0; lane < {{ 2 * width }}; lane++) {
                const int row = min(lane < {{ width }} ? left_row + lane : right_row + lane - {{ width }}, queries - 1);
                const float{{ height if height > 1 }} mixed = (float{{ height if height > 1 }})(
                    {% for m in range(height) %}lanes[{{ 2 * m * width }} + lane]{{ ", " if not loop.last }}{% endfor %});
                {{ result.store("mixed", "batch", "row", "column", width=height) }}
            }
        }
    }
}
