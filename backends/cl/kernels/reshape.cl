/* A copy between two layouts whose axes have nothing in common: one element for each index. */
KERNEL {
    ARGUMENTS
    FOR_EACH(index) {
        {{ target.store(source.load("index", to=target.held), "index") }}
    }
}
