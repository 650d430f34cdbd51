{# How `gpu_rows.cl` multiplies runs of 32 4-bit codes on tensor cores, in a third of the instructions.
   The macros are those of `rows_by_items.cl`.

   A warp is 4 lanes of each of the 8 teams. A masked word is two codes as subnormal halves, times
   2^-24 for the even codes and 2^-20 for the odd ones. The instruction would add up the 4 lanes'
   runs, whose scales differ. So each lane's data is one column of the second operand for the even
   codes and one for the odd, with zeros elsewhere, and the lane gets back just its own sums.

   A run of data is rounded to halves after dividing by a power of two, so none overflows. #}
{% set width = 8 %}
{% set tile_runs = lanes * turns %}

{% macro definitions() %}
{% include "gpu/warp.cl" %}
{% endmacro %}

{# `staged` has, for each run, its even values and then its odd ones. A run of zeros follows. #}
{% macro begin() %}
LOCAL(uint4, staged, {{ 4 * tile_runs + 2 }});
LOCAL(float2, factors_and_sums, {{ tile_runs }});
WARP_MEMORY({{ lanes * teams }})
const int lane = item / 32 * 4 + item % 4, team = item % 32 / 4;
if (item < 2) staged[{{ 4 * tile_runs }} + item] = 0;
{% endmacro %}

{% macro stage(values, at) %}
{
    const float4 four = fmax(fabs({{ values }}.lo), fabs({{ values }}.hi));
    float largest = fmax(fmax(four.x, four.y), fmax(four.z, four.w));
    for (int apart = 1; apart < 4; apart *= 2) largest = fmax(largest, SWAP_LANES(largest, apart));
    const int exponent = clamp(as_int(largest) >> 23, 32, 224);
    const float8 scaled = {{ values }} * as_float(254 - exponent << 23);
    const uint4 pairs = (uint4)(pack_halves(scaled.s04), pack_halves(scaled.s26), pack_halves(scaled.s15), pack_halves(scaled.s37));
    const float8 rounded = unpack_halves8(pairs);
    float sum = dot(rounded.lo + rounded.hi, (float4)1.0f);
    for (int apart = 1; apart < 4; apart *= 2) sum += SWAP_LANES(sum, apart);
    if ({{ at }} < {{ 4 * tile_runs }}) {
        local uint2 *const to = (local uint2 *)(staged + {{ at }} / 4 * 4) + item % 4;
        to[0] = pairs.xy, to[4] = pairs.zw;
        if (item % 4 == 0) factors_and_sums[{{ at }} / 4] = (float2)(as_float(exponent << 23), sum);
    }
}
{% endmacro %}

{% macro multiply(turn) %}
const int own_run = {{ turn * lanes }} + lane;
local const uint4 *const even = staged + (team == item % 4 * 2 ? 4 * own_run : {{ 4 * tile_runs }});
local const uint4 *const odd = staged + (team == item % 4 * 2 + 1 ? 4 * own_run + 2 : {{ 4 * tile_runs }});
const uint8 x_even = (uint8)(even[0], even[1]), x_odd = (uint8)(odd[0], odd[1]);
const float factor = factors_and_sums[own_run].x, under = factors_and_sums[own_run].y;
  {% for n in range(0, team_columns, 2) %}
float4 sums{{ n }} = 0;
    {% for word in range(4) %}
{
    const uint2 both = (uint2)(words{{ n }}_{{ turn }}.s{{ word }}, words{{ n + 1 }}_{{ turn }}.s{{ word }});
    const uint4 fields = (uint4)(both, both >> 8);
    MULTIPLY(sums{{ n }}, fields & 0x000f000fu, x_even.s{{ 2 * word }}{{ 2 * word + 1 }});
    MULTIPLY(sums{{ n }}, fields & 0x00f000f0u, x_odd.s{{ 2 * word }}{{ 2 * word + 1 }});
}
    {% endfor %}
    {% for m, pair in ((n, "xy"), (n + 1, "zw")) %}
const float products{{ m }} = factor * (dot(sums{{ n }}.{{ pair }}, (float2)(0x1p24f, 0x1p20f))
    - {{ "zero%d_%d" % (m, turn) if zeros is defined else "8.0f" }} * under);
    {% endfor %}
  {% endfor %}
{% endmacro %}
