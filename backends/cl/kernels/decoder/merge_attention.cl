/* Merges the `splits` shares of each query's keys. An index is 4 columns of one query.
 *
 * `partial` is [query, split, columns + 8]: the sums, then the highest score and the total.
 */
{% from "decoder/running_softmax.cl" import share with context %}
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int row = index / {{ columns // 4 }}, quad = index % {{ columns // 4 }};
        const int head = row / queries, query = row - head * queries;
        global const float *own = partial + row * splits * {{ columns + 8 }};
        float highest = -INFINITY, total = 0;
        for (int split = 0; split < splits; split++)
            highest = fmax(highest, own[split * {{ columns + 8 }} + {{ columns }}]);
        float4 sums = 0;
        for (int split = 0; split < splits; split++, own += {{ columns + 8 }}) {
            const float kept = own[{{ columns }}] < highest ? quick_exp(own[{{ columns }}] - highest) : 1.0f;
            sums += kept * vload4(quad, own);
            total += kept * own[{{ columns + 1 }}];
        }
        {{ result.store("sums * " ~ share("total") | trim, "head", "query", "4 * quad", width=4) }}
    }
}
