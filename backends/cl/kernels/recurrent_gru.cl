/* A GRU's loop over steps: a work-group for each sample, whose items share the units.
 *
 * The recurrent weights are two matrices, since the candidate's may need the reset gate first.
 */
{% include "recurrent_scan.cl" %}
{% from "recurrent_matrix.cl" import product, real with context %}
{% macro total(row, fed) %}
clip({{ real(weights, "given[" ~ row ~ "]", row) }} + {{ bias.load(row) }} + {{ fed }},
     -gate_bound, gate_bound)
{% endmacro %}
{% macro fed(m, sums, own, row) %}
({{ real(m, sums ~ "[" ~ own ~ "]", own) }} + {{ recurrent_bias.load(row) }})
{% endmacro %}

KERNEL {
    ARGUMENTS
    BEGIN;
    const int sample = get_group_id(0), length = LENGTH;
    MEMORY;
    SHARED float *const hidden = memory, *const damped = hidden + units;
    SHARED float *const candidates = damped + units, *const gates = candidates + pitch;
    EACH(unit, units) hidden[unit] = {{ first_hidden.load("sample", "unit") }};
    SYNC;
    for (int turn = 0; turn < length; turn++) {
        const int step = STEP(turn);
        global const float *const given = projected + (sample * steps + step) * projected_pitch;
        {{ product(gate_weights, "hidden", "gates") }}
        EACH(row, 2 * units) {
            const float total = {{ total("row", fed(gate_weights, "gates", "row", "row")) }};
            const float gate = GATE_ACTIVATION(total);
            gates[row] = gate;
{% if not linear_before_reset %}
            if (row >= units) damped[row - units] = gate * hidden[row - units];
{% endif %}
        }
        SYNC;
        {{ product(candidate_weights, "hidden" if linear_before_reset else "damped", "candidates") }}
        EACH(unit, units) {
            const int row = 2 * units + unit;
            const float fed = {{ fed(candidate_weights, "candidates", "unit", "row") }};
            const float total = {{ total("row", "gates[units + unit] * fed" if linear_before_reset else "fed") }};
            const float update = gates[unit];
            const float next = (1.0f - update) * CANDIDATE_ACTIVATION(total) + update * hidden[unit];
            hidden[unit] = next;
            {{ sequence.store("next", "sample", "step", "unit") }}
        }
        SYNC;
    }
    EACH(unit, units) {
        for (int step = length; step < steps; step++)
            {{ sequence.store("0.0f", "sample", "step", "unit") }}
        {{ last_hidden.store("hidden[unit]", "sample", "unit") }}
    }
}
