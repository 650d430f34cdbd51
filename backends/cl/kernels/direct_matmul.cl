/* Any matrix product on any layouts: one output element for each index. */
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int column = index % columns, row = index / columns % rows;
        const int batch = index / columns / rows;
        const {{ sum }} weight_zero = weight_zeros[column];
        {{ sum }} total = 0;
        for (int k = 0; k < depth; k++)
            total += ({{ data.load("batch", "row", "k", to=sum) }} - zero)
                * ({{ weights.load("batch", "k", "column", to=sum) }} - weight_zero);
        {{ result.store("total", "batch", "row", "column") }}
    }
}
