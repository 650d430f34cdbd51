/* Lays run-time weights out as the panels that `gemm.cl` reads. One index is one line of a panel. */
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        const int k = index % depth, panel = index / depth % panels, batch = index / depth / panels;
        const int tap = k / run, i = k - tap * run;
        for (int v = 0; v < vectors; v++) {
            const int column = min((panel * vectors + v) * {{ width }}, columns - {{ width }});
            {{ packed.store(weights.load("batch", "tap", "i", "column", width=width, to=packed.held),
                            "(index * vectors + v) * " ~ width, width=width) }}
        }
    }
}
