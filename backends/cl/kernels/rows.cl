/* Reductions, softmax and normalizations: folds over the `count` positions of each row, and then
 * either one result for the row or one for each position.
 *
 * Vectors lie along the row, or `across` the rows of neighbouring columns: whichever is contiguous.
 * A unit is one row, or one vector of columns. On a CPU a work-item has whole units. On a GPU a
 * `team` takes the unit's positions in turns, and shares its partial results in local memory.
 * Up to `held` steps of a row stay in private memory between folds. With a `prologue`, the data is
 * computed by elementwise layers as it is loaded.
 */
{% set w = width if width > 1 else "" %}
{% set s = w if across else "" %}
{% set at = ("row", "position", "column") if across else ("row", "position") %}
{% set advance = 1 if across else width %}
{% set steps_back = cpu and advance > 1 %}
{% set lanes = "(int%s)(%s)" % (w, range(width) | join(", ")) %}
{% set neighbour = group // team if across else 1 %}
{% set from = ("taken", "position") if looks_up else at %}
{% set loaded = "" if prologue is defined else data.load(*from, width=width, to=kind) if function[:3] == "arg" or kind != "float" else data.real(*from, width=width) %}

{% macro combined(how, type, a, b, w) -%}
  {% if how in ("sum", "product") %}{{ a }} {{ "+" if how == "sum" else "*" }} {{ b }}
  {%- elif type == "float" %}{{ "larger" if how == "max" else "smaller" }}{{ w }}({{ a }}, {{ b }})
  {%- else %}{{ how }}({{ a }}, {{ b }})
  {%- endif %}
{%- endmacro %}

{# Gives its body `x` at each `position` of this work-item. #}
{% macro each(source="kept[step]" if held else loaded) %}
  {% if not cpu %}
    #pragma unroll {{ held or 8 }}
  {% endif %}
    for (int step = 0; step < {{ "steps" if cpu else held or "own_steps" }}; step++) {
        const int start = (step * {{ team }} + member) * {{ advance }};
        if ({{ "start < count" if held and not cpu else "true" }}) {
            const int position = {{ "min(start, count - %d)" % width if steps_back else "start" }};
  {% if source %}
            const {{ kind }}{{ w }} x = {{ source }};
  {% else %}
            float{{ w }} x;
            {{ prologue.assign("x", "", *at, width=width) }}
            {{ "x = round_half%s(x);" % w if rounds }}
  {% endif %}
{{ caller() }}
        }
    }
{% endmacro %}

{# Declares `name` as the whole row's terms combined. With `keep`, they take the place of x. #}
{% macro fold(name, how, term, identity="0.0f", type="float", keep=false) %}
  {% set blocks = how == "sum" and type == "float" and team == 1 and not held %}
    {{ type }}{{ w }} {{ name }}{{ width }} = ({{ type }}){{ identity }};
  {% if blocks %}
    float{{ w }} {{ name }}_blocks = 0.0f;  /* One long sum would lose its later terms. */
  {% endif %}
  {% call each() %}
            {{ type }}{{ w }} term = {{ term }};
    {% if keep and held %}
            kept[step] = term;
    {% endif %}
    {% if steps_back and how in ("sum", "product") %}
            if (position < start) term = {{ lanes }} < start - position ? (float{{ w }}){{ identity }} : term;
    {% endif %}
            {{ name }}{{ width }} = {{ combined(how, type, name ~ width, "term", w) }};
    {% if blocks %}
            if ((step & 255) == 255) {  /* What the addition rounds off starts the next block. */
                const float{{ w }} sum = {{ name }}_blocks + {{ name }}{{ width }};
                {{ name }}{{ width }} = isfinite(sum) ? {{ name }}{{ width }} - (sum - {{ name }}_blocks) : (float{{ w }})0.0f;
                {{ name }}_blocks = sum;
            }
    {% endif %}
  {% endcall %}
  {% if blocks %}
    {{ name }}{{ width }} += {{ name }}_blocks;
  {% endif %}
  {% for n in (8, 4, 2, 1) if n < advance %}
    {% set narrow, whole = n if n > 1 else "", name ~ 2 * n %}
    const {{ type }}{{ narrow }} {{ name }}{{ n }} = {{ combined(how, type, whole ~ ".lo", whole ~ ".hi", narrow) }};
  {% endfor %}
    {{ type }}{{ s }} {{ name }} = {{ name }}{{ width if across else 1 }};
  {% if team > 1 %}
    LOCAL({{ type }}{{ s }}, {{ name }}_shared, {{ group }});
  {% endif %}
  {# Each round combines eight members that lie `gap` apart, and leaves the result with all. #}
  {% for gap in (1, 8, 64, 512) if gap < team %}
    {% set radix = [team // gap, 8] | min %}
    {% if gap > 1 %}
    barrier(CLK_LOCAL_MEM_FENCE);
    {% endif %}
    {{ name }}_shared[item] = {{ name }};
    barrier(CLK_LOCAL_MEM_FENCE);
    {
        local const {{ type }}{{ s }} *peers = {{ name }}_shared + (item & ~{{ (radix - 1) * gap * neighbour }});
        {{ name }} = peers[0];
    {% for peer in range(1, radix) %}
        {{ name }} = {{ combined(how, type, name, "peers[%d]" % (peer * gap * neighbour), s) }};
    {% endfor %}
    }
  {% endfor %}
{% endmacro %}

{% set unit_at, unit_width = (("row", "column"), width) if across else (("row",), 1) %}
{% macro store_for_row(value) %}
    if (live && member == 0) {{ result.store(value, *unit_at, width=unit_width) }}
{% endmacro %}

{% macro store_for_each(value) %}
    if (live)
  {% call each() %}
            {{ result.store(value, *at, width=width) }}
  {% endcall %}
{% endmacro %}

{% if cpu %}
KERNEL {
    ARGUMENTS
    FOR_EACH(unit) {
    const int member = 0, live = true;
{% else %}
KERNEL_OF({{ group }}, 1, 1) {
    ARGUMENTS
    const int item = get_local_id(0), member = item / {{ neighbour }} % {{ team }};
    const int wanted = get_group_id(0) * {{ group // team }} + {{ "item %% %d" % neighbour if across else "item / %d" % team }};
    /* Work-items past the end repeat the last unit, as they too must reach the barriers. */
    const int live = wanted < units, unit = min(wanted, units - 1);
    /* With no test inside a loop, its loads can overlap. */
    const int own_steps = steps - (((steps - 1) * {{ team }} + member) * {{ advance }} >= count);
{% endif %}
{% if across %}
    const int row = (uint)unit / (uint)vectors;
    const int column = min((unit - row * vectors) * {{ width }}, columns - {{ width }});
{% else %}
    const int row = unit{{ ", taken = row_table[row]" if looks_up }};
{% endif %}
{% if held and scale is defined and not (cpu or across or looks_up) %}
    /* These are seldom in the cache, and would otherwise be asked for only after the last fold. */
    for (int position = item * 8; position < count; position += {{ group * 8 }}) {
        PREFETCH(scale + {{ scale.index(*at) }});
        {{ "PREFETCH(offset + %s);" % offset.index(*at) if offset is defined }}
    }
    AWAIT_INPUTS;
{% endif %}
{% if held %}
    {{ kind }}{{ w }} kept[{{ held }}];
  {% call each(loaded) %}
            kept[step] = x;
  {% endcall %}
{% endif %}

{% if function in ("max", "min") %}
    {{ fold("extreme", function, "x", identity, kind) }}
    {{ store_for_row("extreme") }}
{% elif function in ("argmax", "argmin") %}
    {{ fold("extreme", function[3:], "x", identity, kind) }}
  {% set index = "(int%s)position" % w ~ (" + " ~ lanes if advance > 1 else "") %}
    {{ fold("first", "min", "(x == extreme) | (x != x) ? %s : (int%s)INT_MAX" % (index, w), "INT_MAX", "int") }}
    {{ store_for_row("convert_%s%s(first)" % (result.source, s)) }}
{% elif kind != "float" %}
    {{ fold("total", "product" if function == "product" else "sum", "x", 1 if function == "product" else 0, "ulong") }}
  {% set mean = "(%s)total / max(count, 1)" % ("ulong" if kind[0] == "u" else "long") %}
    {{ store_for_row("(%s)(%s)" % (kind, mean if function == "mean" else "total")) }}
{% elif function == "product" %}
    {{ fold("total", "product", "x", "1.0f") }}
    {{ store_for_row("total") }}
{% elif function in ("sum", "mean", "l2") %}
    {{ fold("total", "sum", "x * x" if function == "l2" else "x") }}
    {{ store_for_row("sqrt(total / divisor)" if function == "l2" else "exact_quotient%s(total, (float%s)divisor)" % (s, s)) }}
{% elif function in ("softmax", "log_softmax") %}
    {{ fold("top", "max", "beta * x", "-INFINITY") }}
  {# Fused into one operation, the product would be exact here and rounded in `top`. #}
  {% set shifted = "(rounded_product%s(x, beta) - top)" % w %}
  {% set power = "quick_exp%s(%s)" % (w, shifted) %}
  {% if function == "softmax" %}
    {{ fold("total", "sum", power, keep=true) }}
    const float{{ s }} factor = 1.0f / total;
    {{ store_for_each(("x" if held else power) ~ " * factor") }}
  {% else %}
    /* The greatest terms are exactly 1. Counted apart, they cannot swallow the small ones. */
    {{ fold("ties", "sum", "%s == 0.0f ? (float%s)1.0f : (float%s)0.0f" % (shifted, w, w)) }}
    {{ fold("rest", "sum", "%s == 0.0f ? (float%s)0.0f : %s" % (shifted, w, power)) }}
    const float{{ s }} logarithm = log1p(rest + (ties - 1.0f));
    {{ store_for_each(shifted ~ " - logarithm") }}
  {% endif %}
{% elif function == "unit_length" %}
    {{ fold("squares", "sum", "x * x") }}
    const float{{ s }} factor = 1.0f / sqrt(clip{{ s }}(squares, epsilon, INFINITY));
    {{ store_for_each("x * factor") }}
{% else %}
  {% if function == "rms" %}
    const float mean = 0.0f;
  {% else %}
    {{ fold("total", "sum", "x") }}
    const float{{ s }} mean = total / divisor;
  {% endif %}
  {# With `variances`, each x is the mean of some values, and stands for their spread too. #}
    {{ fold("squares", "sum", "(x - mean) * (x - mean)" ~ (" + " ~ variances.load(*at, width=width) if variances is defined else "")) }}
    const float{{ s }} factor = {{ "squares / divisor" if function == "variance" else "rsqrt(squares / divisor + epsilon)" }};
  {% if function in ("moments", "variance") %}
    if (live && member == 0) {
        {{ means.store("mean", *unit_at, width=unit_width) }}
        {{ factors.store("factor", *unit_at, width=unit_width) }}
    }
  {% else %}
    {{ store_for_each("(x - mean) * factor"
        ~ (" * " ~ scale.load(*at, width=width) if scale is defined else "")
        ~ (" + " ~ offset.load(*at, width=width) if offset is defined else "")) }}
  {% endif %}
{% endif %}
{% if cpu %}
    }
{% endif %}
}
