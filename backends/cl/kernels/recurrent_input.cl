/* The weights times every step's input, ahead of the loop over steps.
 *
 * One index covers a panel of rows for `block` neighbouring steps, which share its loads.
 * `projected` is [batch, steps, pitch].
 */
{% from "recurrent_matrix.cl" import vector, weight, keep with context %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int panel = index % weights_panels, first = index / weights_panels * {{ block }};
{% for i in range(block) %}
        const int place{{ i }} = min(first + {{ i }}, places - 1);
        const int sample{{ i }} = place{{ i }} / steps, step{{ i }} = place{{ i }} % steps;
        {{ vector(weights) }} total{{ i }} = 0;
{% endfor %}
        for (int k = 0; k < weights_depth; k++) {
            const {{ vector(weights) }} w = {{ weight(weights) }};
{% for i in range(block) %}
            total{{ i }} += w * ({{ x.load("sample" ~ i, "step" ~ i, "k", to=sum) }} - x_offset);
{% endfor %}
        }
{% for i in range(block) %}
        {{ keep(weights, "total" ~ i, "projected + place" ~ i ~ " * pitch") }}
{% endfor %}
    }
}
