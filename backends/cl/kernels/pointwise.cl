/* A chain of elementwise layers, or a copy: the result does all the work.
 *
 * The output is rows of `columns` elements. One index covers `span` columns of one row: a vector
 * on a GPU, and many on a CPU.
 */
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int row = (uint)index / (uint)spans;
        int column = (index - row * spans) * span;
{% if cpu %}
        const int end = min(column + span, columns);
  {% if width > 1 %}
        for (; column + {{ width }} <= end; column += {{ width }})
            {{ result.store("", "row", "column", width=width) }}
  {% endif %}
        for (; column < end; column++)
            {{ result.store("", "row", "column") }}
{% else %}
        {{ result.store("", "row", "column", width=width) }}
{% endif %}
    }
}
