/* One row times block-quantized weights, which stream through once, as the file has them.
 *
 * A work-group is `teams` of `lanes`. A team takes `team_columns` columns, and its lanes take turns
 * at runs of 16 codes, so that their loads are neighbours. A code goes into the top bits of a
 * float's fraction, which gives `1 + code / 2^bits` with no conversion; the sum of the data under
 * the run then takes out the 1 and the zero point. RMS normalization scales the finished sums.
 */
{% set run_words = bits // 2 %}
{% macro partial(team, column, lane) %}partial[({{ team }} * {{ team_columns + 1 }} + {{ column }}) * {{ lanes + 1 }} + {{ lane }}]{% endmacro %}

KERNEL_OF({{ lanes * teams }}, 1, 1) {
    ARGUMENTS
    LOCAL(float, partial, {{ teams * (team_columns + 1) * (lanes + 1) }});
    const int item = get_local_id(0), lane = item % {{ lanes }}, team = item / {{ lanes }};
    const int row = get_group_id(0) % rows, group_first = get_group_id(0) / rows * {{ teams * team_columns }};
{% for n in range(team_columns) %}
    const int column{{ n }} = min(group_first + team * {{ team_columns }} + {{ n }}, columns - 1);
    float total{{ n }} = 0;
{% endfor %}
    float squares = 0;
    for (int k = 16 * lane; k < depth; k += {{ 16 * lanes }}) {
        float under = 0;
{% for part in range(4) %}
        float4 x{{ part }} = {{ data.load("row", "k + %d" % (4 * part), width=4) }};
  {% if normalizes %}
        squares += dot(x{{ part }}, x{{ part }});
    {% if gain is defined %}
        x{{ part }} *= {{ gain.load("row", "k + %d" % (4 * part), width=4) }};
    {% endif %}
  {% endif %}
        under += (x{{ part }}.x + x{{ part }}.y) + (x{{ part }}.z + x{{ part }}.w);
{% endfor %}
        const int block = k / {{ block_size }};
{% for n in range(team_columns) %}
        {
  {% set words = "uint" ~ (run_words if run_words > 1 else "") %}
            const {{ words }} words = *(global const {{ words }} *)(codes + column{{ n }} * row_words + k / 16 * {{ run_words }});
            float products = 0;
  {% for i in range(16) %}
    {% set word, left = "words" ~ (".s%d" % (i * bits // 32) if run_words > 1 else ""), 23 - bits - i * bits % 32 %}
            products += x{{ i // 4 }}.s{{ i % 4 }} * as_float(
                {{ word }} {{ "<< %d" % left if left >= 0 else ">> %d" % -left }} & {{ (2 ** bits - 1) * 2 ** (23 - bits) }}u | 0x3f800000u);
  {% endfor %}
            const float zero = {{ zeros.load("column%d" % n, "block", to="float") if zeros is defined else 2 ** (bits - 1) }};
            total{{ n }} += (products - (1.0f + zero * 0x1p-{{ bits }}f) * under) * {{ scales.load("column%d" % n, "block") }};
        }
{% endfor %}
    }
{% for n in range(team_columns) %}
    {{ partial("team", n, "lane") }} = total{{ n }};
{% endfor %}
    {{ partial("team", team_columns, "lane") }} = squares;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (item < {{ teams * team_columns }} && group_first + item < columns) {
        float total = 0, all_squares = 0;
        for (int other = 0; other < {{ lanes }}; other++) {
            total += {{ partial("item / %d" % team_columns, "item %% %d" % team_columns, "other") }};
            all_squares += {{ partial(0, team_columns, "other") }};
        }
        total *= {{ 2 ** bits }}.0f{{ " / sqrt(all_squares / depth + epsilon)" if normalizes }};
        {{ result.store("total", "row", "group_first + item") }}
    }
}
