/* A block-quantized matrix as floats, whole or the rows at `indices`. An index is `width`
 * neighbouring columns of one row. They go to the result, or as they are to `expanded`.
 */
{% from "indices.cl" import checked_places with context %}
{% set w = width if width > 1 else "" %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int row = index / per_row, column = (index - row * per_row) * {{ width }};
        {{ checked_places(["row"]) if indices is defined else "const int place0 = row;" }}
        const int byte = column / {{ 8 // bits }}, block = column / block_size;
{% if width == 1 %}
        const int fields = {{ codes.load("place0", "byte", to="int") }} >> column % {{ 8 // bits }} * {{ bits }};
{% else %}
        const int{{ bits }} bytes = {{ codes.load("place0", "byte", width=bits, to="int") }};
        const int8 fields = (int8)({% for lane in range(8) %}bytes.s{{ lane * bits // 8 }} >> {{ lane * bits % 8 }}{{ ", " if not loop.last }}{% endfor %});
{% endif %}
        const float zero = {{ zeros.load("place0", "block", to="float") if zeros is defined else 2 ** (bits - 1) }};
        const float{{ w }} real = (convert_float{{ w }}(fields & {{ 2 ** bits - 1 }}) - zero) * {{ scales.load("place0", "block") }};
        {{ (expanded if expanded is defined else result).store("real", "row", "column", width=width) }}
    }
}
