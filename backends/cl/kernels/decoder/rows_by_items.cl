{# How `gpu_rows.cl` multiplies on any GPU: each work-item by itself, in floats.

   A code goes into the top bits of a float's fraction, which gives `1 + code / 2^bits` with no
   conversion. The sum of the data under the run then takes out the 1 and the zero point. #}
{% set width = 4 %}
{% set quads, tile_runs = run // 4, lanes * turns %}

{% macro definitions() %}
#define STAGED(own_run, quad) staged[(quad) * {{ tile_runs + 1 }} + (own_run)]
  {% if scales is defined %}
    {% set mask = (2 ** bits - 1) * 2 ** (23 - bits) %}
INLINE float fraction_of(uint shifted) {
#ifdef NVIDIA_AMPERE
    /* The compiler takes two instructions for an `and` and an `or` of two constants. */
    asm("lop3.b32 %0, %0, {{ mask }}, %1, 0xEA;" : "+r"(shifted) : "r"(0x3f800000u));
    return as_float(shifted);
#else
    return as_float(shifted & {{ mask }}u | 0x3f800000u);
#endif
}
  {% endif %}
{% endmacro %}

{% macro begin() %}
LOCAL(float4, staged, {{ quads * (tile_runs + 1) }});
const int lane = item % {{ lanes }}, team = item / {{ lanes }};
{% endmacro %}

{# Puts `values`, the tile's vector number `at`, in local memory. #}
{% macro stage(values, at) %}
if ({{ at }} < {{ tile_runs * quads }}) STAGED({{ at }} / {{ quads }}, {{ at }} % {{ quads }}) = {{ values }};
{% endmacro %}

{# Declares `products0` and so on: each column's run of this `turn` times the data, before scaling. #}
{% macro multiply(turn) %}
float under = 0;
  {% for quad in range(quads) %}
const float4 x{{ quad }} = STAGED({{ turn * lanes }} + lane, {{ quad }});
under += (x{{ quad }}.x + x{{ quad }}.y) + (x{{ quad }}.z + x{{ quad }}.w);
  {% endfor %}
  {% for n in range(team_columns) %}
    {% set words = "words%d_%d" % (n, turn) %}
float products{{ n }} = 0;
    {% if scales is defined %}
      {% for i in range(run) %}
        {% set word, left = words ~ (".s%d" % (i * bits // 32) if run * bits > 32 else ""), 23 - bits - i * bits % 32 %}
products{{ n }} += x{{ i // 4 }}.s{{ i % 4 }} * fraction_of({{ word }} {{ "<< %d" % left if left >= 0 else ">> %d" % -left }});
      {% endfor %}
products{{ n }} = (products{{ n }} - (1.0f + {{ "zero%d_%d * 0x1p-%df" % (n, turn, bits) if zeros is defined else "0.5f" }}) * under) * {{ 2 ** bits }}.0f;
    {% else %}
const float{{ run }} weights{{ n }} = {{ "unpack_halves8" if bits == 16 else "as_float4" }}({{ words }});
      {% for i in range(run) %}
products{{ n }} += x{{ i // 4 }}.s{{ i % 4 }} * weights{{ n }}.s{{ i }};
      {% endfor %}
    {% endif %}
  {% endfor %}
{% endmacro %}
