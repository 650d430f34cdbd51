{# The end of `tensor_gemm.cl` under a layer normalization. The work-group has eight whole rows,
   and a lane has vectors of two of them: fragment n is in its row n % 2. #}
{% macro add_up(name, term) %}
    LOCAL(float2, {{ name }}_shares, {{ threads_n * 4 }});
    float2 {{ name }} = 0.0f;
    UNROLL for (int n = 0; n < {{ item_vectors }}; n++) {
        const float4 x = values[n], four = COLUMN_OF(n) < columns ? {{ term }} : (float4)0.0f;
        const float all = four.x + four.y + four.z + four.w;
        if (n % 2) {{ name }}.y += all; else {{ name }}.x += all;
    }
    UNROLL for (int distance = 4; distance < 32; distance *= 2) {
        {{ name }}.x += SWAP_LANES({{ name }}.x, distance);
        {{ name }}.y += SWAP_LANES({{ name }}.y, distance);
    }
    if (lane < 4) {{ name }}_shares[item / 32 * 4 + lane] = {{ name }};
    barrier(CLK_LOCAL_MEM_FENCE);
    {{ name }} = 0.0f;
    UNROLL for (int warp = 0; warp < {{ threads_n }}; warp++) {{ name }} += {{ name }}_shares[warp * 4 + lane % 4];
    {{ name }} *= 1.0f / columns;
{% endmacro %}
#define OWN(pair) (n % 2 ? (pair).y : (pair).x)
#define LOCATE const int row = part * part_rows + min(ROW_OF(n), rows - 1), column = min(COLUMN_OF(n), columns - 4);

    float4 values[{{ item_vectors }}];
    UNROLL for (int n = 0; n < {{ item_vectors }}; n++) {
        LOCATE
        {{ summed.assign("values[n]", "FRAGMENT(n)", "row", "column", width=4) }}
        {{ "values[n] = round_half4(values[n]);" if rounds }}
    }
{% if centres %}
    {{ add_up("mean", "x") }}
    UNROLL for (int n = 0; n < {{ item_vectors }}; n++) values[n] -= OWN(mean);
{% endif %}
    {{ add_up("variance", "x * x") }}
    const float2 factor = rsqrt(variance + epsilon);
    UNROLL for (int n = 0; n < {{ item_vectors }}; n++) {
        LOCATE
        if (COLUMN_OF(n) < columns)
            {{ result.store("values[n] * OWN(factor)"
                ~ (" * " ~ scale.load("row", "column", width=4) if scale is defined else "")
                ~ (" + " ~ offset.load("row", "column", width=4) if offset is defined else ""),
                "row", "column", width=4) }}
    }
