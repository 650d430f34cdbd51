/* One row times a matrix of [column][k], floats or block-quantized, which streams through once.
 *
 * A work-group is `teams` of `lanes`. It takes k a tile at a time, and keeps that part of the row in
 * local memory. In each of `passes`, a team takes `team_columns` columns, and each lane loads `turns`
 * runs of `run` weights from each. Those loads are in flight during the pass before, or while the row
 * is awaited. The work-groups' passes interleave, so the matrix is read from start to end.
 * RMS normalization scales the finished sums.
 */
{% import "decoder/rows_by_%s.cl" % ("warps" if by_warps else "items") as arithmetic with context %}
{% set width = arithmetic.width %}
{% set items, span, tile_runs = lanes * teams, teams * team_columns, lanes * turns %}
{% set run_words, has_blocks = run * bits // 32, scales is defined %}
{% set words_type = "uint" ~ (run_words if run_words > 1 else "") %}
{# Converting a value would wait for its load, so halves stay bits until they are used. #}
{% set half_scales = has_blocks and scales.dtype == "float16" %}
#define PARTIAL(slot, lane) partial[(slot) * {{ lanes + 1 }} + (lane)]

{# Gives `caller` the type and the name of each variable that holds a pass's weights. #}
{% macro each_register() %}
  {% for n in range(team_columns) %}{% for turn in range(turns) %}
    {{ caller(words_type, "words%d_%d" % (n, turn)) | trim }}
    {{ caller("uint" if half_scales else "float", "scale%d_%d" % (n, turn)) | trim if has_blocks }}
    {{ caller(zeros.held, "zero%d_%d" % (n, turn)) | trim if zeros is defined }}
  {% endfor %}{% endfor %}
{% endmacro %}

{% macro load_next(pass, first) %}
  {% for n in range(team_columns) %}
{
    const int column = min(({{ pass }} * column_groups + group) * {{ span }} + team * {{ team_columns }} + {{ n }}, columns - 1);
    global const {{ words_type }} *const own = (global const {{ words_type }} *)(codes + column * row_words);
    {% for turn in range(turns) %}
      {% set at = "min(%s + %d + lane, runs - 1)" % (first, turn * lanes) %}
    next_words{{ n }}_{{ turn }} = own[{{ at }}];
      {% if has_blocks %}
        {% set block = ("column", "%s / %d" % (at, block_size // run)) %}
    next_scale{{ n }}_{{ turn }} = {{ "((global const ushort *)scales)[%s]" % scales.index(*block) if half_scales else scales.load(*block) }};
    {{ "next_zero%d_%d = %s;" % (n, turn, zeros.load(*block)) if zeros is defined }}
      {% endif %}
    {% endfor %}
}
  {% endfor %}
{% endmacro %}

{{ arithmetic.definitions() }}

KERNEL_OF({{ items }}, 1, 1) {
    ARGUMENTS
    LOCAL(float, partial, {{ (slots + 1) * (lanes + 1) }});
    LOCAL(float, item_squares, {{ items }});
    const int item = get_local_id(0);
    {{ arithmetic.begin() }}
    const int row = rows == 1 ? 0 : get_group_id(0) % rows, group = rows == 1 ? get_group_id(0) : get_group_id(0) / rows;
    const int runs = depth / {{ run }};
    float squares = 0;
    int first = 0;
{% call(type, name) each_register() %}{{ type }} next_{{ name }};{% endcall %}
    {{ load_next(0, 0) }}
    AWAIT_INPUTS;
    do {
{% set vectors = tile_runs * run // width %}
{% set shares = -(-vectors // items) %}
{% for share in range(shares) %}
        float{{ width }} own{{ share }};
        {
            const int wanted = first * {{ run }} + {{ width }} * (item + {{ share * items }}), k = min(wanted, depth - {{ width }});
  {% if prologue is defined %}
            {{ prologue.assign("own%d" % share, "", "row", "k", width=width) }}
  {% else %}
            own{{ share }} = {{ data.load("row", "k", width=width) }};
  {% endif %}
  {% if normalizes %}
            squares += wanted < depth && item < {{ vectors - share * items }}
                ? dot(own{{ share }}.lo, own{{ share }}.lo) + dot(own{{ share }}.hi, own{{ share }}.hi) : 0.0f;
  {% endif %}
  {% if gain is defined %}
            own{{ share }} *= {{ gain.load("row", "k", width=width) }};
  {% endif %}
        }
{% endfor %}
        barrier(CLK_LOCAL_MEM_FENCE);
{% for share in range(shares) %}
        {{ arithmetic.stage("own%d" % share, "(item + %d)" % (share * items)) }}
{% endfor %}
        {{ "item_squares[item] = squares;" if normalizes }}
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int pass = 0; pass < passes; pass++) {
{% call(type, name) each_register() %}const {{ type }} {{ name }} = next_{{ name }};{% endcall %}
            const int next_pass = pass + 1 < passes ? pass + 1 : 0, next_first = first + (next_pass ? 0 : {{ tile_runs }});
            if (next_first < runs) {
                {{ load_next("next_pass", "next_first") }}
            }
{% for n in range(team_columns) %}
            float total{{ n }} = 0;
{% endfor %}
{% for turn in range(turns) %}
            {
                const bool inside = first + {{ turn * lanes }} + lane < runs;
                {{ arithmetic.multiply(turn) }}
  {% for n in range(team_columns) %}
    {% set scale = (" * unpack_halves2(scale%d_%d).x" if half_scales else " * scale%d_%d") % (n, turn) %}
                total{{ n }} += inside ? products{{ n }}{{ scale if has_blocks }} : 0.0f;
  {% endfor %}
            }
{% endfor %}
            const int slot = pass * {{ span }} + team * {{ team_columns }};
{% for n in range(team_columns) %}
            PARTIAL(slot + {{ n }}, lane) = total{{ n }} + (first ? PARTIAL(slot + {{ n }}, lane) : 0.0f);
{% endfor %}
        }
        first += {{ tile_runs }};
    } while (first < runs);
{% if normalizes %}
    if (team == 0) {
        squares = 0;
        for (int other = lane; other < {{ items }}; other += {{ lanes }}) squares += item_squares[other];
        PARTIAL({{ slots }}, lane) = squares;
    }
{% endif %}
    barrier(CLK_LOCAL_MEM_FENCE);

    const int column = (item / {{ span }} * column_groups + group) * {{ span }} + item % {{ span }};
    if (item < passes * {{ span }} && column < columns) {
        float total = 0, all_squares = 0;
        for (int other = 0; other < {{ lanes }}; other++) {
            total += PARTIAL(item, other);
            {{ "all_squares += PARTIAL(%d, other);" % slots if normalizes }}
        }
        {{ "total /= sqrt(all_squares / depth + epsilon);" if normalizes }}
        {{ result.store("total", "row", "column") }}
    }
}
