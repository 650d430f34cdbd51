{# A register tile of `height` x `vectors` sums, over rows at `source0`... and a panel at `line`.

   A panel's line holds `interleave` depths for each column. Four bytes go through VNNI: data is
   made unsigned, and `corrections` takes out what its zero point adds. Two go through a product of
   16-bit integers: data is already that wide, and has no zero point. #}
{% set quads, pairs = interleave == 4, interleave == 2 %}
{% set vector = sum ~ (width if width > 1 else "") %}

{% macro start() %}
{% for v in range(vectors) %}
  {% set place = "weight_zeros + column" ~ v %}
  {% if weight_zeros is defined %}
    {% set zeros = weight_zeros.load_at(place, width=width, to=sum) %}
const {{ vector }} weight_zero{{ v }} = {{ "as_%s(as_u%s(%s & 0xffff) * 0x10001)" % (vector, vector, zeros) if pairs else zeros }};
  {% endif %}
  {% for m in range(height) %}
{{ vector }} sum{{ m }}_{{ v }} = {{ corrections.load("column" ~ v, width=width) if quads else 0 }};
  {% endfor %}
{% endfor %}
{% if quads and weight_zeros is defined %}
  {% for m in range(height) %}
{{ vector }} row_sum{{ m }} = 0;
  {% endfor %}
{% endif %}
{% endmacro %}

{% macro accumulate(length) %}
for (long k = 0; k < {{ length }}; k += {{ interleave }}, line += {{ interleave * vectors * width }}, ahead += fetch_step) {
    FETCH(ahead);
{% for v in range(vectors) %}
  {% if quads %}
    const {{ vector }} w{{ v }} = vload{{ width }}({{ v }}, (global const int *)line);
  {% elif pairs %}
    const {{ vector }} w{{ v }} = WIDEN_PAIRS({{ width }}, {{ weights.stored }}, line + {{ 2 * v * width }}, {{ "weight_zero%d" % v if weight_zeros is defined else "(%s)0" % vector }});
  {% else %}
    const {{ vector }} w{{ v }} = {{ weights.load_at("line + " ~ v * width, width=width, to=sum) }}
        {{- " - weight_zero" ~ v if weight_zeros is defined }};
  {% endif %}
{% endfor %}
{% for m in range(height) %}
  {% if quads %}
    {{ vector }} a{{ m }} = ({{ vector }})as_int(vload4(0, source{{ m }} + k));
    {% if data.dtype == "int8" %}
    MAKE_UNSIGNED(a{{ m }});
    {% endif %}
    {% for v in range(vectors) %}
    DOT4(sum{{ m }}_{{ v }}, a{{ m }}, w{{ v }});
    {% endfor %}
    {% if weight_zeros is defined %}
    DOT4(row_sum{{ m }}, a{{ m }}, ({{ vector }})0x01010101);
    {% endif %}
  {% elif pairs %}
    const {{ vector }} a{{ m }} = ({{ vector }})*(global const int *)(source{{ m }} + k);
    {% for v in range(vectors) %}
    DOT2(sum{{ m }}_{{ v }}, a{{ m }}, w{{ v }});
    {% endfor %}
  {% else %}
    const {{ sum }} a{{ m }} = {{ data.load_at("source" ~ m ~ " + k", to=sum) }}{{ " - zero" if data.quantized and sum != "float" }};
    {% for v in range(vectors) %}
    sum{{ m }}_{{ v }} += a{{ m }} * w{{ v }};
    {% endfor %}
  {% endif %}
{% endfor %}
}
{% endmacro %}

{# Runs the caller for each row `m` and vector. A long epilogue stays a loop, to compile sooner. #}
{% macro each_sum(epilogue) %}
{% for v in range(vectors) %}
const {{ vector }} sums{{ v }}[] = {
  {% for m in range(height) %}
    sum{{ m }}_{{ v }}{{ " - row_sum%d * weight_zero%d" % (m, v) if quads and weight_zeros is defined }},
  {% endfor %}
};
{% endfor %}
{{ "#pragma unroll" if epilogue.statements | length <= 5 else "#pragma nounroll" }}
for (int m = 0; m < {{ height }}; m++) {
{% for v in range(vectors) %}
    { {{ caller(v, ("sums%d[m]" if epilogue.source == sum else "convert_int" ~ (width if width > 1 else "") ~ "(sums%d[m])") % v) }} }
{% endfor %}
}
{% endmacro %}
