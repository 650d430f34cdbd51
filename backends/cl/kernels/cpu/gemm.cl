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
{% set rows_of_tile = range(height) %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int block = (uint)index / (uint)tiles, first_row = (index - block * tiles) * {{ height }};
        const int batch = (uint)block / (uint)blocks;
        const int first_panel = (block - batch * blocks) * panels_each;
{% if windowed %}
        uint rest = first_row;
  {% for a in axes | reverse %}
        int {{ a }} = rest % output_{{ a }}, from_{{ a }}[{{ height }}];
        rest /= output_{{ a }};
  {% endfor %}
        int start[{{ height }}];
        /* Most tiles lie in one line and touch no padding, and then no tap needs a check. */
        const bool within = {{ "false" if transposed else "x + %d <= output_x" % height }}
  {% for a in axes %}
            && {{ a }} * stride_{{ a }} >= padding_{{ a }}
            && ({{ a }} + {{ height - 1 if a == "x" else 0 }}) * stride_{{ a }} + (window_{{ a }} - 1) * dilation_{{ a }} < input_{{ a }} + padding_{{ a }}
  {%- endfor %};
        bool merged = mergeable;
        if (within) start[0] = rest * step_batch + batch * run
  {%- for a in axes %} + ({{ a }} * stride_{{ a }} - padding_{{ a }}) * step_{{ a }}{% endfor %};
        #pragma nounroll
        for (int m = 0; m < {{ height }} && !within; m++) {
  {% for a in axes %}
            from_{{ a }}[m] = {{ a }}{{ " + " if transposed else " * stride_" ~ a ~ " - " }}padding_{{ a }};
  {% endfor %}
            start[m] = rest * step_batch + batch * run;
            merged &= from_x[m] >= 0 && from_x[m] + window_x <= input_x;
            if (first_row + m + 1 < rows{% for a in axes | reverse %} && ({{ a }} = {{ a }} + 1 < output_{{ a }} ? {{ a }} + 1 : 0) == 0{% endfor %}) rest++;
        }
        /* Away from the sides, the taps of one line of the window follow each other in memory. */
        const int taps_x = merged ? 1 : window_x, length = merged ? window_x * run : run;
{% endif %}
        for (int panel = first_panel; panel < first_panel + panels_each; panel++) {
            global const {{ weights.stored }} *line = weights + {{ weights.index("batch", 0) }} + panel * panel_size;
            /* The tiles of one panel share out the fetching of the next. */
            global const char *ahead = (global const char *)(line + panel_size) + (index - block * tiles) * fetch_tile;
{% for v in range(vectors) %}
            const int column{{ v }} = batch * group_columns + min((panel * {{ vectors }} + {{ v }}) * {{ width }}, columns - {{ width }});
{% endfor %}
            {{ tile.start() }}
{% if windowed %}
  {% for a in axes %}
            for (int tap_{{ a }} = 0; tap_{{ a }} < {{ "taps" if a == "x" else "window" }}_{{ a }}; tap_{{ a }}++)
  {% endfor %}
            {
                global const {{ data.stored }} {% for m in rows_of_tile %}*source{{ m }}{{ ";" if loop.last else ", " }}{% endfor %}

                if (within) {
                    source0 = data + (start[0]{% for a in axes %} + tap_{{ a }} * dilation_{{ a }} * step_{{ a }}{% endfor %});
  {% for m in range(1, height) %}
                    source{{ m }} = source{{ m - 1 }} + stride_x * step_x;
  {% endfor %}
                } else {
                    global const {{ data.stored }} *sources[{{ height }}];
                    #pragma nounroll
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
                    source{{ m }} = sources[{{ m }}];
  {% endfor %}
                }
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
