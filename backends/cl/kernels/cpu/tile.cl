{# A register tile of `height` x `vectors` sums, over rows at `source0`... and a panel at `line`.

   With `quads`, bytes go four at a time through VNNI: a panel's line holds four depths for each
   column, data is made unsigned, and `corrections` takes out what its zero point adds. #}
{% set vector = sum ~ (width if width > 1 else "") %}

{% macro start() %}
{% for v in range(vectors) %}
  {% set place = "weight_zeros + column" ~ v %}
  {% if weight_zeros is defined %}
const {{ vector }} weight_zero{{ v }} = {{ weight_zeros.load_at(place, width=width, to=sum) }};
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
{% set step = 4 if quads else 1 %}
for (long k = 0; k < {{ length }}; k += {{ step }}, line += {{ step * vectors * width }}, ahead += fetch_step) {
    FETCH(ahead);
{% for v in range(vectors) %}
  {% if quads %}
    const {{ vector }} w{{ v }} = vload{{ width }}({{ v }}, (global const int *)line);
  {% else %}
    const {{ vector }} w{{ v }} = {{ weights.load_at("line + " ~ v * width, width=width, to=sum) }}
        {{- " - weight_zero" ~ v if weight_zeros is defined }};
  {% endif %}
{% endfor %}
{% for m in range(height) %}
  {% if quads %}
    const {{ vector }} a{{ m }} = ({{ vector }})as_int(vload4(0, source{{ m }} + k)){{ " ^ (int)0x80808080" if data.dtype == "int8" }};
    {% for v in range(vectors) %}
    DOT4(sum{{ m }}_{{ v }}, a{{ m }}, w{{ v }});
    {% endfor %}
    {% if weight_zeros is defined %}
    DOT4(row_sum{{ m }}, a{{ m }}, ({{ vector }})0x01010101);
    {% endif %}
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
