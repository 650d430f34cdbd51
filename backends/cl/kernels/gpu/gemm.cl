/* Convolution and matmul as an implicit matrix product, for any GPU.
 *
 * A work-group is `split_k` teams of `threads_m` x `threads_n` items, and each item sums `item_rows` rows of
 * `item_vectors` vectors of four columns. The teams share one tile of the output and split its k:
 * in each K iteration, a team takes `steps` steps of four.
 *
 * With `stages`, both operands pass through two buffers in local memory, the next iteration loading
 * while this one is multiplied. Without, items read for themselves, which suits a few rows.
 */
{% import "gpu/product.cl" as product with context %}
{% set team = threads_m * threads_n %}
{% set items = team * split_k %}
{% set tile_rows, tile_columns = threads_m * item_rows, threads_n * item_vectors * 4 %}
{% set quads = split_k * steps %}
{% set beside = [threads_n, 8] | min %}
{% set vector = sum ~ 4 %}
{{ product.definitions() }}

{# Elements k to k + 3 of the rows at `places`, less the zero point. #}
{% macro load_data(target, count, row, k) %}
  {% if filtered is defined %}
    {{ product.filter(target, count, row, k, 4) }}
  {% elif prologue is defined %}
    {{ product.compute(target, count, "(%s)" % k, 4) }}
  {% else %}
  {% for lane in range(4 if gathers else 1) %}
    {
        const int k_ = {{ k }} + {{ lane }};
        {{ product.locate_k("along", "k_") }}
        UNROLL for (int i = 0; i < {{ count }}; i++) {
            const int4 place = places[i] + along;
            {{ target }}[i]{{ ".s%d" % lane if gathers }} = INSIDE(place) & (k_ < depth)
                ? {{ data.load_at("data + place.w", 1 if gathers else 4, sum) }}{{ " - zero" if sum != "float" }}
                : ({{ sum if gathers else vector }})0;
        }
    }
  {% endfor %}
  {% endif %}
{% endmacro %}

{% macro load_weights(target, k, column) %}
    {
        const int k_ = {{ k }}, column_ = min({{ column }}, (columns - 1) & ~3);
        {{ target }} = k_ >= depth ? ({{ vector }})0 :
  {% if padded %}
            {{ weights.load("part", "k_", "column_", width=4, to=sum) }}
  {% else %}
            ({{ vector }})({% for lane in range(4) %}{{ weights.load("part", "k_", "column_ + (%d < columns - column_ ? %d : 0)" % (lane, lane), to=sum) }}{{ ", " if not loop.last }}{% endfor %})
  {% endif %}
            {{ "- " ~ weight_zeros.load("part", "column_", width=4, to=sum) if weight_zeros is defined }};
    }
{% endmacro %}

{% macro multiply(left, right) %}
    UNROLL for (int j = 0; j < {{ item_vectors }}; j++)
        UNROLL for (int i = 0; i < {{ item_rows }}; i++)
            sums[j * {{ item_rows }} + i] += {{ left }} * {{ right }};
{% endmacro %}

{% if transposed %}
#define OWN_ROW(i) (item_y * 4 + (i) / 4 * {{ threads_m * 4 }} + (i) % 4)
{% else %}
#define OWN_ROW(i) (item_y + (i) * {{ threads_m }})
{% endif %}
#define FRAGMENT(n) sums[n]
#define ROW_OF(n) (first_row + OWN_ROW((n) % {{ item_rows }}))
#define COLUMN_OF(n) (first_column + (item_x + (n) / {{ item_rows }} * {{ threads_n }}) * 4)

KERNEL_OF({{ items }}, 1, 1) {
    ARGUMENTS
    LOCAL({{ vector }}, memory, {{ local_vectors }});
    const int item = get_local_id(0), slice = {{ "item / %d" % team if split_k > 1 else 0 }};
    /* Neighbours layout a block, as they then read the fewest distinct values. */
    const int item_y = item / {{ beside }} % {{ threads_m }};
    const int item_x = item % {{ beside }} + item % {{ team }} / {{ beside * threads_m }} * {{ beside }};
    {{ product.locate_tile(tile_rows, tile_columns) }}
    {{ vector }} sums[{{ item_vectors * item_rows }}];
    UNROLL for (int n = 0; n < {{ item_vectors * item_rows }}; n++) sums[n] = 0;

{% if stages %}
  {% set data_loads, data_gap = tile_rows * quads // items, items // quads %}
  {% set data_row = "first_row + item / %d + i * %d" % (quads, data_gap) %}
  {% set line = tile_columns // 4 %}
  {% set weight_loads, weight_gap = quads * 4 * line // items, items // line %}
  {# The odd length of a row spreads a column over the banks. #}
  {% set pitch = tile_rows // 4 + 1 if transposed else quads + 1 %}
  {% set data_size = pitch * (quads * 4 if transposed else tile_rows) %}
    int4 places[{{ data_loads }}];
    UNROLL for (int i = 0; i < {{ data_loads }}; i++)
        {{ product.locate_row("places[i]", data_row) }}
    {{ vector }} next_data[{{ data_loads }}], next_weights[{{ weight_loads }}];
  {% macro fetch(start) %}
    {{ load_data("next_data", data_loads, data_row, "%s + item %% %d * 4" % (start, quads)) }}
    UNROLL for (int i = 0; i < {{ weight_loads }}; i++)
        {{ load_weights("next_weights[i]", "%s + item / %d + i * %d" % (start, line, weight_gap), "first_column + item %% %d * 4" % line) }}
  {% endmacro %}
    {{ product.prefetch(tile_rows, tile_columns, items) }}
    AWAIT_INPUTS;
    {{ fetch("0") }}
    for (int start = 0, stage = 0; start < depth; start += {{ quads * 4 }}, stage ^= 1) {
        local {{ vector }} *left = memory + stage * {{ data_size + quads * 4 * line }};
        local {{ vector }} *right = left + {{ data_size }};
  {% if transposed %}
        local {{ sum }} *to = (local {{ sum }} *)left + item % {{ quads }} * {{ pitch * 16 }} + item / {{ quads }};
        UNROLL for (int i = 0; i < {{ data_loads }}; i++) {
    {% for lane in range(4) %}
            to[{{ lane * pitch * 4 }} + i * {{ data_gap }}] = next_data[i].s{{ lane }};
    {% endfor %}
        }
  {% else %}
        local {{ vector }} *to = left + item / {{ quads }} * {{ pitch }} + item % {{ quads }};
        UNROLL for (int i = 0; i < {{ data_loads }}; i++) to[i * {{ data_gap * pitch }}] = next_data[i];
  {% endif %}
        UNROLL for (int i = 0; i < {{ weight_loads }}; i++) (right + item)[i * {{ items }}] = next_weights[i];
        /* After the barrier, compilers would put these loads off until they are needed. */
        if (start + {{ quads * 4 }} < depth) {
            {{ fetch("start + %d" % (quads * 4)) }}
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        left += {{ "slice * %d + item_y" % (steps * 4 * pitch) if transposed else "slice * %d + item_y * %d" % (steps, pitch) }};
        right += slice * {{ steps * 4 * line }} + item_x;
        UNROLL for (int step = 0; step < {{ steps }}; step++) {
  {% if transposed %}
            UNROLL for (int k = step * 4; k < step * 4 + 4; k++) {
                {{ sum }} own[{{ item_rows }}];
                UNROLL for (int i = 0; i < {{ item_rows // 4 }}; i++)
                    vstore4(left[k * {{ pitch }} + i * {{ threads_m }}], i, own);
                {{ multiply("own[i]", "right[k * %d + j * %d]" % (line, threads_n)) }}
            }
  {% else %}
            {{ vector }} own[{{ item_rows }}];
            UNROLL for (int i = 0; i < {{ item_rows }}; i++) own[i] = left[i * {{ threads_m * pitch }} + step];
    {% for lane in range(4) %}
            {{ multiply("own[i].s%d" % lane, "right[(step * 4 + %d) * %d + j * %d]" % (lane, line, threads_n)) }}
    {% endfor %}
  {% endif %}
        }
    }
{% else %}
    int4 places[{{ item_rows }}];
    UNROLL for (int i = 0; i < {{ item_rows }}; i++)
        {{ product.locate_row("places[i]", "first_row + OWN_ROW(i)") }}
    {{ product.prefetch(tile_rows, tile_columns, items) }}
    AWAIT_INPUTS;
    for (int start = 0; start < depth; start += {{ quads * 4 }}) {
        {{ vector }} left[{{ steps }}][{{ item_rows }}], right[{{ steps }}][4][{{ item_vectors }}];
        UNROLL for (int step = 0; step < {{ steps }}; step++) {
            const int k = start + (step * {{ split_k }} + slice) * 4;
            {{ load_data("left[step]", item_rows, "first_row + OWN_ROW(i)", "k") }}
            UNROLL for (int lane = 0; lane < 4; lane++)
                UNROLL for (int j = 0; j < {{ item_vectors }}; j++)
                    {{ load_weights("right[step][lane][j]", "k + lane", "COLUMN_OF(j * %d)" % item_rows) }}
        }
        ISSUE_LOADS;
        UNROLL for (int step = 0; step < {{ steps }}; step++) {
  {% for lane in range(4) %}
            {{ multiply("left[step][i].s%d" % lane, "right[step][%d][j]" % lane) }}
  {% endfor %}
        }
    }
{% endif %}
    {{ product.finish(item_vectors, item_rows, 4, team) }}
}
