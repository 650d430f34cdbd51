/* An LSTM's loop over steps: a work-group for each sample, whose items share the units.
 *
 * `sums` has a row for each unit of each gate. The arithmetic is in the file that `arithmetic`
 * names. In integers, `hidden` and `gated` are held less their zero points.
 */
{% include "recurrent_scan.cl" %}
{% if sum == "int" %}
{% include "recurrent_logistic.cl" %}
{% endif %}
{% from "recurrent_matrix.cl" import product with context %}
{% import arithmetic as by with context %}

{# A gate's sum for `unit`, before any normalization. #}
{% macro total(gate, cell) %}
{
    const int row = {{ gates.index(gate) }} * units + unit;
    {{ by.total() }}
  {% if peeping and gate != "cell" %}
    const int peephole = row{{ " - units" if gate == "output" }};
    {{ by.peep(cell) }}
  {% endif %}
    sums[row] = total;
}
{% endmacro %}

{% macro value(gate) %}
{{ sum }} {{ gate }}_gate;
{
    const int row = {{ gates.index(gate) }} * units + unit;
    {{ sum }} total = sums[row];
  {% if normalizing %}
    {{ by.normalize(gate) }}
  {% endif %}
    {{ by.activate(gate) }}
}
{% endmacro %}

{# Each item takes the statistics for itself, which saves the barriers of a shared sum. #}
{% macro statistics(wanted) %}
  {% if normalizing %}
    SYNC;
    {% for gate in wanted %}
    {{ by.statistics(gate, "(sums + " ~ gates.index(gate) ~ " * units)") }}
    {% endfor %}
  {% endif %}
{% endmacro %}

KERNEL {
    ARGUMENTS
    BEGIN;
    const int sample = get_group_id(0), length = LENGTH;
    MEMORY;
    SHARED {{ sum }} *const hidden = memory, *const cell = hidden + outputs;
    SHARED {{ sum }} *const gated = {{ "cell + units" if projecting else "hidden" }};
    SHARED {{ sum }} *const sums = cell + 2 * units;
    EACH(at, outputs) hidden[at] = {{ first_hidden.load("sample", "at", to=sum) }} - hidden_offset;
    EACH(unit, units) cell[unit] = {{ first_cell.load("sample", "unit", to=sum) }};
    SYNC;
    for (int turn = 0; turn < length; turn++) {
        const int step = STEP(turn);
        global const {{ sum }} *const given = projected + (sample * steps + step) * projected_pitch;
        {{ product(recurrent_weights, "hidden", "sums") }}
        EACH(unit, units) {
{% for gate in gates[:-1] %}
            {{ total(gate, "cell[unit]") }}
{% endfor %}
        }
        {{ statistics(gates[:-1]) }}
        EACH(unit, units) {
{% for gate in gates[:-1] %}
            {{ value(gate) }}
{% endfor %}
{% for absent, other in (("input", "forget"), ("forget", "input")) if absent not in gates %}
            const {{ sum }} {{ absent }}_gate = {{ by.one }} - {{ other }}_gate;
{% endfor %}
            const {{ sum }} next = {{ by.next_cell("cell[unit]") }};
            cell[unit] = next;
            {{ total("output", "next") }}
        }
        {{ statistics(["output"]) }}
        EACH(unit, units) {
            {{ value("output") }}
            const {{ sum }} shown = cell[unit];
            gated[unit] = {{ by.gate("shown") }};
        }
{% if projecting %}
        SYNC;
        {{ product(projection, "gated", "sums") }}
        EACH(row, outputs) hidden[row] = {{ by.project() }};
{% endif %}
        EACH(at, outputs)
            {{ sequence.store("(float)(hidden[at] + hidden_offset)", "sample", "step", "at") }}
        SYNC;
    }
    EACH(at, outputs) {
        for (int step = length; step < steps; step++)
            {{ sequence.store("0.0f", "sample", "step", "at") }}
        {{ last_hidden.store("(float)(hidden[at] + hidden_offset)", "sample", "at") }}
    }
    EACH(unit, units) {{ last_cell.store("(float)cell[unit]", "sample", "unit") }}
}
