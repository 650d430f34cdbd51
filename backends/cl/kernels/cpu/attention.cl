/* Attention for CPUs. One index is a stretch of the queries of one head.
 *
 * The head's keys are transposed into cache once, as [depth, key] padded to pairs of vectors. Then
 * `height` queries at a time get their scores, their softmax and their values, with the scores
 * never leaving the cache.
 */
{% set vector, slim = "float" ~ width, "float" ~ (value_width if value_width > 1 else "") %}
KERNEL {
    ARGUMENTS
    local {{ vector }} held[{{ held_vectors }}];
    const int line = (keys + {{ 2 * width - 1 }}) / {{ 2 * width }} * 2, padded = line * {{ width }};
    local {{ vector }} *const scores = held + depth * line;
    local float *const each_key = (local float *)held, *const each_score = (local float *)scores;
    int held_batch = -1;
    FOR_EACH(index) {
        const int batch = index / tiles, first = (index - batch * tiles) * {{ height }};
        if (batch != held_batch) {
            for (int d = 0; d < depth; d++) held[d * line + line - 2] = held[d * line + line - 1] = 0;
            for (int k = 0; k < keys; k++)
                for (int d = 0; d < depth; d++) each_key[d * padded + k] = {{ key.load("batch", "k", "d") }};
            held_batch = batch;
        }
{% for m in range(height) %}
        const int row{{ m }} = min(first + {{ m }}, queries - 1);
{% endfor %}

        for (int v = 0; v < line; v += 2) {
{% for m in range(height) %}
            {{ vector }} left{{ m }} = 0, right{{ m }} = 0;
{% endfor %}
            for (int d = 0; d < depth; d++) {
                const {{ vector }} left = held[d * line + v], right = held[d * line + v + 1];
{% for m in range(height) %}
                const float query{{ m }} = {{ query.load("batch", "row" ~ m, "d") }};
                left{{ m }} += query{{ m }} * left, right{{ m }} += query{{ m }} * right;
{% endfor %}
            }
{% for m in range(height) %}
            scores[{{ m }} * line + v] = left{{ m }} * scale, scores[{{ m }} * line + v + 1] = right{{ m }} * scale;
{% endfor %}
        }

        float shares[{{ height }}];
        #pragma nounroll
        for (int m = 0; m < {{ height }}; m++) {
            local {{ vector }} *const own = scores + m * line;
{% if mask is defined %}
            const int row = min(first + m, queries - 1);
            for (int v = 0; v < keys / {{ width }}; v++)
                own[v] += {{ mask.load("batch", "row", "v * " ~ width, width=width) }};
            for (int k = keys - keys % {{ width }}; k < keys; k++)
                each_score[m * padded + k] += {{ mask.load("batch", "row", "k") }};
{% endif %}
            for (int k = keys; k < padded; k++) each_score[m * padded + k] = -INFINITY;
            {{ vector }} highest = -INFINITY, total = 0;
            for (int v = 0; v < line; v++) highest = own[v] > highest ? own[v] : highest;
{% for half in (8, 4, 2, 1) if half < width %}
  {% set whole = "highest" ~ ("" if loop.first else 2 * half) %}
            const float{{ half if half > 1 }} highest{{ half }} = {{ whole }}.lo > {{ whole }}.hi ? {{ whole }}.lo : {{ whole }}.hi;
{% endfor %}
            for (int v = 0; v < line; v++) total += own[v] = quick_exp{{ width }}(own[v] - highest1);
{% for half in (8, 4, 2, 1) if half < width %}
  {% set whole = "total" ~ ("" if loop.first else 2 * half) %}
            const float{{ half if half > 1 }} total{{ half }} = {{ whole }}.lo + {{ whole }}.hi;
{% endfor %}
            shares[m] = 1.0f / total1;
        }

        for (int next = 0; next < columns; next += {{ 2 * value_width }}) {
            const int left_column = min(next, columns - {{ value_width }});
            const int right_column = min(next + {{ value_width }}, columns - {{ value_width }});
{% for m in range(height) %}
            {{ slim }} left{{ m }} = 0, right{{ m }} = 0;
{% endfor %}
            for (int k = 0; k < keys; k++) {
                const {{ slim }} left = {{ value.load("batch", "k", "left_column", width=value_width) }};
                const {{ slim }} right = {{ value.load("batch", "k", "right_column", width=value_width) }};
{% for m in range(height) %}
                const float score{{ m }} = each_score[{{ m }} * padded + k];
                left{{ m }} += score{{ m }} * left, right{{ m }} += score{{ m }} * right;
{% endfor %}
            }
{% for m in range(height) %}
            {{ result.store("left%d * shares[%d]" % (m, m), "batch", "row" ~ m, "left_column", width=value_width) }}
            {{ result.store("right%d * shares[%d]" % (m, m), "batch", "row" ~ m, "right_column", width=value_width) }}
{% endfor %}
        }
    }
}
