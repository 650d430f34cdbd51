{# The arithmetic of `layers.QuantizedLstm`, for recurrent_lstm.cl. The cell state is Q4.11. #}
{% macro total() %}
const long whole = (long)given[row] + sums[row] + {{ bias.load("row") }};
const int total = short_sum(0, RESCALE(convert_int_sat(whole), sum_factors, 0));
{% endmacro %}

{% macro activate(gate) %}
{{ gate }}_gate = {{ "fixed_tanh(total, 12)" if gate == "cell" else "fixed_sigmoid(total)" }};
{% endmacro %}

{% macro next_cell(cell) %}
short_sum(shift_away(short_product(input_gate, cell_gate), 4), short_product(forget_gate, {{ cell }}))
{% endmacro %}

{% macro gate(cell) %}
byte_sum(shift_away(short_product(output_gate, fixed_tanh(short_sum({{ cell }}, {{ cell }}), 12)), 8), 0)
{% endmacro %}
