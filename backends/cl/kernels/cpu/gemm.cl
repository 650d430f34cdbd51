/* Convolution as an implicit GEMM, and matmul, for CPUs.
 *
 * A tile of `height` rows and `vectors` vectors of columns is summed in registers. Each step
 * broadcasts one value of each row straight from the data, and multiplies it by one line of a
 * panel. Weights are packed as [batch, panel, depth, vectors * width]. A row is a pixel, and in a
 * window its pointer moves from tap to tap; a tap in the padding reads `zeros`.
 *
 * Nothing is partial: rows and vectors past the end repeat the last, and store the same values.
 * One index is one tile, of one panel or of all, so a core keeps either weights or data in cache.
 */
{% import "cpu/tile.cl" as tile with context %}
{% include "cpu/intrinsics.cl" %}
{% set rows_of_tile, axes = range(height), "zyx" %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int block = (uint)index / (uint)tiles, first_row = (index - block * tiles) * {{ height }};
        const int batch = (uint)block / (uint)blocks;
        const int first_panel = (block - batch * blocks) * panels_each;
{% if windowed %}
        int start[{{ height }}], from_z[{{ height }}], from_y[{{ height }}], from_x[{{ height }}];
        int x = first_row % output_x, y = first_row / output_x % output_y;
        int z = first_row / output_x / output_y % output_z, n = first_row / output_x / output_y / output_z;
        bool merged = mergeable;
        for (int m = 0; m < {{ height }}; m++) {
  {% for a in axes %}
            from_{{ a }}[m] = {{ a }}{{ " + " if transposed else " * stride_" ~ a ~ " - " }}padding_{{ a }};
  {% endfor %}
            start[m] = n * step_batch + batch * run;
            merged &= from_x[m] >= 0 && from_x[m] + window_x <= input_x;
            if (first_row + m + 1 < rows && ++x == output_x) {
                x = 0;
                if (++y == output_y) {
                    y = 0;
                    if (++z == output_z) z = 0, n++;
                }
            }
        }
        /* Away from the sides, the taps of one line of the window follow each other in memory. */
        const int taps_x = merged ? 1 : window_x, length = merged ? window_x * run : run;
{% endif %}
        for (int panel = first_panel; panel < first_panel + panels_each; panel++) {
            global const {{ weights.stored }} *line = weights + {{ weights.index("batch", "panel", 0) }};
            /* The tiles of one panel share out the fetching of the next. */
            global const char *ahead = (global const char *)(line + panel_size) + (index - block * tiles) * fetch_tile;
{% for v in range(vectors) %}
            const int column{{ v }} = batch * group_columns + min((panel * {{ vectors }} + {{ v }}) * {{ width }}, columns - {{ width }});
{% endfor %}
            {{ tile.start() }}
{% if windowed %}
            for (int tap_z = 0; tap_z < window_z; tap_z++)
            for (int tap_y = 0; tap_y < window_y; tap_y++)
            for (int tap_x = 0; tap_x < taps_x; tap_x++) {
                global const {{ data.stored }} *sources[{{ height }}];
                for (int m = 0; m < {{ height }}; m++) {
                    bool inside = true;
                    int at = start[m];
  {% for a in axes %}
    {% if transposed %}
                    const int reach_{{ a }} = from_{{ a }}[m] - tap_{{ a }} * dilation_{{ a }}, {{ a }} = reach_{{ a }} / stride_{{ a }};
                    inside &= {{ a }} * stride_{{ a }} == reach_{{ a }};
    {% else %}
                    const int {{ a }} = from_{{ a }}[m] + tap_{{ a }} * dilation_{{ a }};
    {% endif %}
                    inside &= (uint){{ a }} < (uint)input_{{ a }};
                    at += {{ a }} * step_{{ a }};
  {% endfor %}
                    sources[m] = inside ? data + at : zeros;
                }
  {% for m in rows_of_tile %}
                global const {{ data.stored }} *const source{{ m }} = sources[{{ m }}];
  {% endfor %}
                {{ tile.accumulate("length") }}
            }
{% else %}
  {% for m in rows_of_tile %}
            global const {{ data.stored }} *const source{{ m }} = data + {{ data.index("batch", "min(first_row + %d, rows - 1)" % m, 0) }};
  {% endfor %}
            {{ tile.accumulate("run") }}
{% endif %}
            {% call(v, total) tile.each_sum(result) %}
                {{ result.store(total, "batch", "min(first_row + m, rows - 1)", "column" ~ v, width=width) }}
            {% endcall %}
        }
    }
}
