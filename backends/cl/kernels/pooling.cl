/* Pooling and local response normalization: a window over any number of axes, on any layouts.
 *
 * Data and output are [outer, place0, place1, ..., column]. Vectors lie along the columns, which
 * the window does not cover. With `fixed` sizes the window's loops unroll, and its loads overlap.
 */
{% from "sweep.cl" import w, each_row, each_column, places with context %}
{% set at, from = ["outer"], ["outer"] %}
{% for a in range(axes) %}{{ at.append("place%d" % a) or from.append("from%d" % a) or "" }}{% endfor %}
{% set at, from = at + ["column"], from + ["column"] %}

/* How many of a window's first taps lie before `place`. */
INLINE int taps_before(int place, int origin, int dilation, int window) {
    const int distance = max(place - origin, 0);
    return min(dilation == 1 ? distance : (distance + dilation - 1) / dilation, window);
}

KERNEL {
    ARGUMENTS
{% call each_row() %}
        {{ places(axes) }}
        int counted = 1;
  {% for a in range(axes) %}
    {% set window = "origin%d, dilation%d, window%d" % (a, a, a) %}
        const int origin{{ a }} = place{{ a }} * stride{{ a }} - padding{{ a }};
        const int first{{ a }} = taps_before(0, {{ window }}), end{{ a }} = taps_before(input{{ a }}, {{ window }});
    {% if function in ("average", "l2") %}
        counted *= counts_padding ? taps_before(padded{{ a }}, {{ window }}) : end{{ a }} - first{{ a }};
    {% endif %}
  {% endfor %}
  {% call each_column() %}
            {{ kind }}{{ w }} total = ({{ kind }}){{ identity }};
    {% for a in range(axes) %}
      {% if fixed %}
            #pragma unroll
            for (int tap{{ a }} = 0; tap{{ a }} < {{ fixed[a] }}; tap{{ a }}++) {
                const int from{{ a }} = clamp(origin{{ a }} + tap{{ a }} * dilation{{ a }}, 0, input{{ a }} - 1);
      {% else %}
            for (int tap{{ a }} = first{{ a }}; tap{{ a }} < end{{ a }}; tap{{ a }}++) {
                const int from{{ a }} = origin{{ a }} + tap{{ a }} * dilation{{ a }};
      {% endif %}
    {% endfor %}
                {{ kind }}{{ w }} x = {{ data.real(*from, width=width) }};
    {% for a in range(axes) if fixed %}
                if (tap{{ a }} < first{{ a }} || tap{{ a }} >= end{{ a }}) x = ({{ kind }}){{ identity }};
    {% endfor %}
    {% if function == "max" %}
                total = {{ "larger%s" % w if kind == "float" else "max" }}(total, x);
    {% else %}
                total += {{ "x" if function == "average" else "x * x" }};
    {% endif %}
            {{ "}" * axes }}
    {% if function == "response" %}
            total = {{ data.real(*at, width=width) }} / pow(k + alpha * total, (float{{ w }})beta);
    {% elif function != "max" %}
            total = {{ "sqrt" if function == "l2" }}(exact_quotient{{ w }}(total, (float{{ w }})max(counted, 1)));
    {% endif %}
            {{ result.store("total", *at, width=width) }}
  {% endcall %}
{% endcall %}
}
