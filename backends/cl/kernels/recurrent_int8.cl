{# The arithmetic of `layers.QLstm`, for recurrent_lstm.cl.
 #
 # A table of factors has a multiplier and a power of two for each row, side by side.
 #}
{% set one = "32767" %}

{% macro total() %}
int total = {{ "given[row]" if normalizing else "add_sat(given[row], " ~ bias.load("row") ~ ")" }};
total = short_sum(0, RESCALE(total, weights_factors, row));
total = short_sum(total, RESCALE(sums[row], recurrent_weights_factors, row));
{% endmacro %}

{% macro peep(cell) %}
const int seen = {{ peepholes.load("peephole", to="int") }} * {{ cell }};
total = short_sum(total, RESCALE(seen, peepholes_factors, peephole));
{% endmacro %}

{% macro statistics(gate, values) %}
long {{ gate }}_sum = 0, {{ gate }}_squares = 0;
for (int k = 0; k < units; k++) {
    const int value = {{ values }}[k];
    {{ gate }}_sum += value;
    {{ gate }}_squares += value * value;
}
const int {{ gate }}_mean = {{ gate }}_sum * 1024 / units;
const int {{ gate }}_variance =
    ({{ gate }}_squares * ((1 << 20) / units) - (long){{ gate }}_mean * {{ gate }}_mean) >> 20;
const int2 {{ gate }}_factor =
    inverse_root({{ gate }}_variance < 1 ? {{ gate }}_least_variance : {{ gate }}_variance);
{% endmacro %}

{% macro normalize(gate) %}
const long normal = scale_double(total * 1024 - {{ gate }}_mean, {{ gate }}_factor.x, {{ gate }}_factor.y);
const long weighted = normal * {{ norm_scales.load("row", to="int") }} + {{ bias.load("row") }};
total = convert_int_sat((weighted + 512 - (weighted < 0)) >> 10);
total = short_sum(0, RESCALE(total, norm_scales_factors, row));
{% endmacro %}

{% macro activate(gate) %}
{{ gate }}_gate = {{ "fixed_tanh(total, 12)" if gate == "cell" else "fixed_sigmoid(total)" }};
{% endmacro %}

{% macro next_cell(cell) %}
clamp(short_sum(shift_away(forget_gate * {{ cell }}, 15),
                shift_away(input_gate * cell_gate, 30 - cell_bits)), -cell_bound, cell_bound)
{% endmacro %}

{% macro gate(cell) %}
byte_sum(RESCALE(output_gate * fixed_tanh({{ cell }}, cell_bits), gated_factors, 0), gated_offset)
    - {{ "gated_offset" if projecting else "hidden_offset" }}
{% endmacro %}

{% macro project() %}
clamp(byte_sum(RESCALE(add_sat(sums[row], {{ projection_bias.load("row") }}), projection_factors, row),
               hidden_offset), -projection_bound, projection_bound) - hidden_offset
{% endmacro %}
