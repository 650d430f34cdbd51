{# Hopper's instructions for a warpgroup of 128 items, and the same in plain OpenCL for any device.

   Both operands are in local memory, as lines of 128 bytes, with chunk c of line n stored at
   c ^ n % 8. multiply_lines adds 64 lines `a` times the transpose of `lines` lines `b` to the sums.
   Of each 8 columns, item 32 w + 4 g + t holds 2 t and 2 t + 1, in rows 16 w + g and 16 w + g + 8.

   The driver assembles source for a target that lacks these instructions, so they are written as
   comments, which `drivers/nvidia.py` brings to life in the program's binary. #}
{% include "gpu/warp.cl" %}
{% set total = "int" if kinds[0] == "s8" else "float" %}
#define SWIZZLED(line, chunk) ((line) * 8 + ((chunk) ^ (line) % 8))
{% if not emulated %}
#define ADDRESS(pointer) "r"((uint)(size_t)(pointer))
#define BEGIN_PRODUCTS asm volatile("//sm_90a wgmma.fence.sync.aligned;" ::: "memory")
#define COMMIT_PRODUCTS asm volatile("//sm_90a wgmma.commit_group.sync.aligned;" ::: "memory")
#define AWAIT_PRODUCTS(but) asm volatile("//sm_90a wgmma.wait_group.sync.aligned " #but ";" ::: "memory")
/* Keeps the compiler from reading a sum before the wait. */
#define SETTLE(value) asm volatile("" : "+{{ "r" if total == "int" else "f" }}"(value) :: "memory")
/* Shows what this item wrote in local memory to the tensor cores and the copy engine. */
#define PUBLISH asm volatile("fence.proxy.async.shared::cta;" ::: "memory")

/* Through a shuffle, the assembler learns that a warp agrees on this, and on the addresses from it. */
INLINE uint warp_id(void) {
    uint id;
    asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, -1;" : "=r"(id) : "r"((uint)get_local_id(0) / 32));
    return id;
}

INLINE ulong describe(local const uint4 *first, int chunk) {
    return upsample(0x40000040u, (((uint)(size_t)first & 0x3ffff) >> 4) + 0x10000 + chunk);
}

INLINE void multiply_lines({{ total }} *sums, local const uint4 *a, local const uint4 *b) {
  {% set count = lines // 2 %}
  {% for step in range(4) %}
    asm volatile("//sm_90a wgmma.mma_async.sync.aligned.m64n{{ lines }}"
        "{{ "k32.s32.%s.s8" % kinds[1] if total == "int" else "k16.f32.f16.f16" }} {"
        "{% for n in range(count) %}%{{ n }}{{ ", " if not loop.last }}{% endfor %}"
        "}, %{{ count }}, %{{ count + 1 }}, 1{{ ", 1, 1, 0, 0" if total == "float" }};"
        : {% for n in range(count) %}"+{{ "r" if total == "int" else "f" }}"(sums[{{ n }}]){{ ", " if not loop.last }}{% endfor +%}
        : "l"(describe(a, {{ step * 2 }})), "l"(describe(b, {{ step * 2 }})));
  {% endfor %}
}

/* A signal's phase flips whenever it has been given `count` times. */
INLINE void open_signal(local ulong *signal, int count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: ADDRESS(signal), "r"(count) : "memory");
}

INLINE void give_signal(local ulong *signal) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: ADDRESS(signal) : "memory");
}

/* Gives the signal once all that this item has passed to `start_copy` has arrived. */
INLINE void signal_after_copies(local ulong *signal) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: ADDRESS(signal) : "memory");
}

/* One item starts the copy of `count` chunks, whose end gives the signal. */
INLINE void start_bulk_copy(local uint4 *to, global const uint4 *from, int count, local ulong *signal) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: ADDRESS(signal), "r"(count * 16));
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
        :: ADDRESS(to), "l"((ulong)from), "r"(count * 16), ADDRESS(signal));
}

INLINE void await_signal(local ulong *signal, int phase) {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }"
        :: ADDRESS(signal), "r"(phase) : "memory");
}
{% else %}
#define BEGIN_PRODUCTS
#define COMMIT_PRODUCTS
#define AWAIT_PRODUCTS(but)
#define SETTLE(value)
#define PUBLISH

INLINE uint warp_id(void) { return get_local_id(0) / 32; }

INLINE void multiply_lines({{ total }} *sums, local const uint4 *a, local const uint4 *b) {
    const int item = get_local_id(0) % 128;
    for (int n = 0; n < {{ lines // 2 }}; n++) {
        const int row = item / 32 * 16 + item % 32 / 4 + n % 4 / 2 * 8;
        const int column = n / 4 * 8 + item % 4 * 2 + n % 2;
        for (int word = 0; word < 32; word++)
            sums[n] += multiply_words(((local const uint *)(b + SWIZZLED(column, word / 4)))[word % 4],
                ((local const uint *)(a + SWIZZLED(row, word / 4)))[word % 4]);
    }
}

INLINE void open_signal(local ulong *signal, int count) {}

INLINE void signal_after_copies(local ulong *signal) {}

INLINE void start_bulk_copy(local uint4 *to, global const uint4 *from, int count, local ulong *signal) {
    for (int chunk = 0; chunk < count; chunk++) to[chunk] = from[chunk];
}

INLINE void await_signal(local ulong *signal, int phase) {}
{% endif %}
