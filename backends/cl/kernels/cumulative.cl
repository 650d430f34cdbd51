/* Running totals along the `count` positions of each row of [position, row].
 *
 * A `team` cuts the row into stretches. Each member adds up its own, and then starts again from
 * the total of the stretches before it. Alone, a work-item just goes through the row.
 */
{% set position = "reverse ? count - 1 - step : step" %}
{% set x = data.load(position, "row") %}
{% if team > 1 %}
KERNEL_OF({{ team }}, 1, 1) {
    ARGUMENTS
    local {{ sum }} stretches[{{ team }}];
    const int row = get_group_id(0), member = get_local_id(0);
    const int length = (count + {{ team - 1 }}) / {{ team }};
    const int first = member * length, end = min(first + length, count);
    {{ sum }} before = 0, total = 0;
    for (int step = first; step < end; step++) total += {{ x }};
    stretches[member] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int other = 0; other < member; other++) before += stretches[other];
    total = 0;
    {
{% else %}
KERNEL {
    ARGUMENTS
    FOR_EACH(row) {
        const int first = 0, end = count;
        {{ sum }} before = 0, total = 0;
{% endif %}
        for (int step = first; step < end; step++) {
            const {{ sum }} without = total;
            total += {{ x }};
            {{ result.store("(%s)(before + (exclusive ? without : total))" % result.source, position, "row") }}
            /* One long float sum would lose its later terms. */
            if ((step & 255) == 255) before += total, total = 0;
        }
    }
}
