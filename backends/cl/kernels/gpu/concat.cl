/* Copies several parts of a concatenation in one launch, for a GPU.
 *
 * Part n is rows of `spans<n>` vectors. It takes the indices from `first<n>` to the next part's.
 */
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
{% for part, width in parts %}
  {% set n = loop.index0 %}
        {{ "else " if n }}if (index < first{{ n + 1 }}) {
            const int row = (uint)(index - first{{ n }}) / (uint)spans{{ n }};
            const int column = (index - first{{ n }} - row * spans{{ n }}) * {{ width }};
            {{ part.store("", "row", "column", width=width) }}
        }
{% endfor %}
    }
}
