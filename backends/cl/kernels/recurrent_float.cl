{# The arithmetic of `layers.Lstm`, for recurrent_lstm.cl. #}
{% from "recurrent_matrix.cl" import real with context %}
{% set one = "1.0f" %}

{% macro total() %}
float total = {{ real(weights, "given[row]", "row") }} + {{ real(recurrent_weights, "sums[row]", "row") }};
{% endmacro %}

{% macro peep(cell) %}
total += {{ peepholes.load("peephole") }} * {{ cell }};
{% endmacro %}

{% macro statistics(gate, values) %}
float {{ gate }}_mean = 0.0f, {{ gate }}_spread = 0.0f;
for (int k = 0; k < units; k++) {{ gate }}_mean += {{ values }}[k];
{{ gate }}_mean /= units;
for (int k = 0; k < units; k++) {
    const float distance = {{ values }}[k] - {{ gate }}_mean;
    {{ gate }}_spread += distance * distance;
}
{{ gate }}_spread = sqrt({{ gate }}_spread / units + epsilon);
{% endmacro %}

{% macro normalize(gate) %}
total = (total - {{ gate }}_mean) / {{ gate }}_spread * {{ norm_scales.load("row") }};
{% endmacro %}

{% macro activate(gate) %}
total = clip(total + {{ bias.load("row") }}, -gate_bound, gate_bound);
{{ gate }}_gate = {{ "CELL" if gate == "cell" else "GATE" }}_ACTIVATION(total);
{% endmacro %}

{% macro next_cell(cell) %}
clip(forget_gate * {{ cell }} + input_gate * cell_gate, -cell_bound, cell_bound)
{% endmacro %}

{% macro gate(cell) %}
output_gate * OUTPUT_ACTIVATION({{ cell }})
{% endmacro %}

{% macro project() %}
clip({{ real(projection, "sums[row]", "row") }} + {{ projection_bias.load("row") }},
     -projection_bound, projection_bound)
{% endmacro %}
