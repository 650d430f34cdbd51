{# What the kernels for sums of products share: finding the data, and storing the sums.

   The data is a matrix that is never written out. Its row is an output pixel, and its k counts
   through the window's taps and, fastest, the channels. Each has a place: x, y, z and an offset.
   An element's place is the sum of the two. Rows past the last repeat it, in the data and in the
   output alike, so that no branch keeps the loads of one row from overlapping the next. #}

{% macro definitions() %}
#define UNROLL {{ '_Pragma("unroll")' if unrolled }}
#define DIVIDE(n, by) (int)((mul_hi((uint)(n), (uint)by##_multiplier) + (n)) >> by##_shift)
#define PACK_HALVES(x) (uint4)(pack_halves((x).s01), pack_halves((x).s23), pack_halves((x).s45), pack_halves((x).s67))
#define INSIDE(place) (1{% for a in axes %} & ((uint)(place).{{ a }} < (uint)input_{{ a }}){% endfor %})
{% endmacro %}

{# Neighbouring work-groups go along a row of tiles, and so find its data in the cache. They count
   from `origin`, which is the first tile or the last. #}
{% macro locate_tile(rows, columns, number="(int)get_group_id(0)") %}
    const int tile_ = abs({{ number }} - origin), band = DIVIDE(tile_, tiles_n), part = DIVIDE(band, tiles_m);
    const int first_column = (tile_ - band * tiles_n) * {{ columns }};
    const int first_row = (band - part * tiles_m) * {{ rows }};
{% endmacro %}

{% macro locate_row(place, row) %}
{
    const int row_ = min({{ row }}, rows - 1);
  {% if axes %}
    const int line_ = DIVIDE(row_, output_x), plane_ = DIVIDE(line_, output_y);
    const int image_ = {{ "DIVIDE(plane_, output_z)" if "z" in axes else "plane_" }};
    const int x_ = (row_ - line_ * output_x) * stride_x - padding_x;
    const int y_ = (line_ - plane_ * output_y) * stride_y - padding_y;
    const int z_ = {{ "(plane_ - image_ * output_z) * stride_z - padding_z" if "z" in axes else 0 }};
    {{ place }} = (int4)(x_, y_, z_, {{ data.index("image_", "z_", "y_", "x_", "part * channels") }});
  {% elif prologue is defined %}
    {{ place }} = (int4)(0, 0, 0, row_);
  {% else %}
    {{ place }} = (int4)(0, 0, 0, {{ data.index("part * part_rows + row_", "part * part_channels") }});
  {% endif %}
}
{% endmacro %}

{% macro locate_k(place, k) %}
    int4 {{ place }};
{
  {% if axes %}
    const int tap_ = DIVIDE({{ k }}, channels), line_ = DIVIDE(tap_, window_x);
    const int plane_ = {{ "DIVIDE(line_, window_y)" if "z" in axes else 0 }};
    const int x_ = (tap_ - line_ * window_x) * dilation_x;
    const int y_ = (line_ - plane_ * window_y) * dilation_y, z_ = plane_ * dilation_z;
    {{ place }} = (int4)(x_, y_, z_, {{ data.index(0, "z_", "y_", "x_", k ~ " - tap_ * channels") }});
  {% elif prologue is not defined %}
    {{ place }} = (int4)(0, 0, 0, {{ data.index(0, k) }});
  {% endif %}
}
{% endmacro %}

{# The same data from a depthwise convolution: `width` channels from `k`, for `count` rows. Row i
   has places[i] and is number `row`. #}
{% macro filter(target, count, row, k, width) %}
{
    const int channel = min({{ k }}, depth - {{ width }});
    float{{ width }} totals[{{ count }}];
    UNROLL for (int i = 0; i < {{ count }}; i++) totals[i] = 0;
    UNROLL for (int tap = 0; tap < {{ taps_y * taps_x }}; tap++) {
        const int x = tap % {{ taps_x }} * dilation_x, y = tap / {{ taps_x }} * dilation_y;
        const int4 along = (int4)(x, y, 0, {{ data.index(0, 0, "y", "x", "channel") }});
        const float{{ width }} weight = {{ taps.load("tap", "channel", width=width) }};
        UNROLL for (int i = 0; i < {{ count }}; i++) {
            const int4 place = places[i] + along;
  {% if data.dtype == "float16" and data.aligned >= width %}
            /* Only a bare load is predicated. Behind branches, each would wait for the one before. */
            const uint{{ width // 2 }} bits = INSIDE(place) ? *(global const uint{{ width // 2 }} *)(data + place.w) : (uint{{ width // 2 }})0;
            totals[i] += weight * unpack_halves{{ width }}(bits);
  {% else %}
            totals[i] += weight * (INSIDE(place) ? {{ data.load_at("data + place.w", width) }} : (float{{ width }})0.0f);
  {% endif %}
        }
    }
    UNROLL for (int i = 0; i < {{ count }}; i++) {
        {{ filtered.assign("totals[i]", "totals[i]", "min(%s, rows - 1)" % row, "channel", width=width) }}
        {{ target }}[i] = {{ k }} < depth ? {{ "round_half%d" % width if rounds }}(totals[i]) : (float{{ width }})0.0f;
    }
}
{% endmacro %}

{# The same data from elementwise layers, for `count` rows. Row i is number places[i].w. #}
{% macro compute(target, count, k, width) %}
    UNROLL for (int i = 0; i < {{ count }}; i++) {
        float{{ width }} computed;
        {{ prologue.assign("computed", "", "places[i].w", "min(%s, depth - %d)" % (k, width), width=width) }}
  {% if width == 8 %}
        {{ "computed = fit_half8(computed);" if not rounds }}
        {{ target }}[i] = {{ k }} < depth ? PACK_HALVES(computed) : (uint4)0;
  {% else %}
        {{ target }}[i] = {{ k }} < depth ? {{ "round_half4" if rounds }}(computed) : (float4)0.0f;
  {% endif %}
    }
{% endmacro %}

{# Fills `count` chunks of local memory from `k`, `gap` apart. Copies complete later. #}
{% macro stage_chunks(to, count, gap) %}
  {% if prologue is defined %}
    uint4 chunks[{{ count }}];
    {{ compute("chunks", count, "k", 8) }}
    UNROLL for (int i = 0; i < {{ count }}; i++) ({{ to }})[i * {{ gap }}] = chunks[i];
  {% else %}
    {{ locate_k("along", "k") }}
    UNROLL for (int i = 0; i < {{ count }}; i++)
        {{ copy_chunk("%s + i * %d" % (to, gap)) }}
  {% endif %}
{% endmacro %}

{# Starts to copy the 16 bytes at places[i] and `along` to local memory. Padding is real zero. #}
{% macro copy_chunk(to) %}
{
    const int4 place = places[i] + along;
  {% if axes and excess is defined %}
    start_copy({{ to }}, INSIDE(place) & (k < depth) ? data + place.w : filler, 1);
  {% else %}
    start_copy({{ to }}, data + place.w, INSIDE(place) & (k < depth));
  {% endif %}
}
{% endmacro %}

{# Starts to bring into the cache the tile's share of what the epilogue loads, such as a bias. #}
{% macro prefetch(tile_rows, tile_columns, items) %}
  {% for operand in result.operands %}
    {% set step = (64 if operand.dimensions[0] else 32) // operand.itemsize %}
    {% set across = -(-tile_columns // step) if operand.last != "zero" else 1 %}
    {% set count = across * (tile_rows if operand.dimensions[0] else 1) %}
    UNROLL for (int n = 0; n < {{ count }}; n += {{ items }})
        if (n + item < {{ count }}) {
            PREFETCH({{ operand.name }} + {{ operand.index(
                "part * part_rows + min(first_row + (n + item) / %d, rows - 1)" % across,
                "part * part_columns + min(first_column + (n + item) %% %d * %d, columns - 1)" % (across, step)) }});
        }
  {% endfor %}
{% endmacro %}

{# The sums from column `own`, less what the data's zero point added to them. #}
{% macro declare_total(sums, width) %}
    const {{ sum }}{{ width }} total = {{ sums }}
        {{- " - " ~ excess.load("part", "own", width=width) if excess is defined }};
{% endmacro %}

{% macro store(sums, width) %}
    const int row = part * part_rows + min(ROW_OF(fragment), rows - 1);
    const int own = COLUMN_OF(fragment), column = part * part_columns + own;
    {{ declare_total(sums, width) }}
  {% if ragged %}
    {{ sum }} lanes[{{ width }}];
    vstore{{ width }}(total, 0, lanes);
    for (int i = 0; i < min({{ width }}, columns - own); i++)
        {{ result.store("lanes[i]", "row", "column + i") }}
  {% else %}
    {{ result.store("total", "row", "column", width=width) }}
  {% endif %}
{% endmacro %}

{# Stores `count` fragments. The epilogue runs for several before any is stored: behind a store or a
   branch, each one's loads would wait for those of the one before. #}
{% macro store_in_batches(count, width) %}
  {% set batch = [count, 32 // width] | min %}
    UNROLL for (int first = 0; first < {{ count }}; first += {{ batch }}) {
        float{{ width }} values[{{ batch }}];
        UNROLL for (int n = 0; n < {{ batch }}; n++) if (first + n < {{ count }}) {
            const int fragment = first + n, own = min(COLUMN_OF(fragment), columns - {{ width }});
            const int row = part * part_rows + min(ROW_OF(fragment), rows - 1);
            {{ declare_total("FRAGMENT(fragment)", width) }}
            {{ result.assign("values[n]", "total", "row", "part * part_columns + own", width=width) }}
            values[n] = computed_here{{ width }}(values[n]);
        }
        UNROLL for (int n = 0; n < {{ batch }}; n++) if (first + n < {{ count }} && COLUMN_OF(first + n) < columns) {
            const int row = part * part_rows + min(ROW_OF(first + n), rows - 1);
            {{ result.output.store("values[n]", "row", "part * part_columns + COLUMN_OF(first + n)", width=width) }}
        }
    }
{% endmacro %}

{# Each item has `threads_n` times `threads_m` vectors of sums, FRAGMENT(n), which belong at ROW_OF(n) and
   COLUMN_OF(n). The `team` items of each slice hold one share of the same sums. They add those up
   in a fixed order, in the local array `memory`. #}
{% macro finish(threads_n, threads_m, width, team) %}
  {% if split_k == 1 and not ragged and result.vectorizes and result.output.held == "float" %}
    {{ store_in_batches(threads_n * threads_m, width) }}
  {% elif split_k == 1 %}
    UNROLL for (int first = 0; first < {{ threads_n * threads_m }}; first += {{ threads_m }})
        if (COLUMN_OF(first) < columns)
            UNROLL for (int fragment = first; fragment < first + {{ threads_m }}; fragment++) {
                {{ store("FRAGMENT(fragment)", width) }}
            }
  {% else %}
    local {{ sum }}{{ width }} *shares = (local {{ sum }}{{ width }} *)memory + item % {{ team }};
    {{ "barrier(CLK_LOCAL_MEM_FENCE);" if stages }}
    UNROLL for (int fragment = 0; fragment < {{ threads_n * threads_m }}; fragment++)
        (shares + slice * {{ team }})[fragment * {{ split_k * team }}] = FRAGMENT(fragment);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int first = 0; first < {{ threads_n * threads_m }}; first += {{ split_k }}) {
        const int fragment = first + slice;
        if (fragment < {{ threads_n * threads_m }} && COLUMN_OF(fragment) < columns) {
            {{ sum }}{{ width }} whole = 0;
            UNROLL for (int other = 0; other < {{ split_k }}; other++)
                whole += (shares + fragment * {{ split_k * team }})[other * {{ team }}];
            {{ store("whole", width) }}
        }
    }
  {% endif %}
{% endmacro %}
