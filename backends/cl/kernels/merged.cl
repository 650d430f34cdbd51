/* Runs a sequence of small launches as one, with each launch's kernel as an inlined function.
 *
 * The work-groups are persistent workers. A launch is cut into a few tickets, which are numbered
 * through the whole sequence and drawn in order from one counter. Before it runs a ticket, a worker
 * waits until all the tickets that it depends on are counted as done.
 *
 * That cannot hang, however few workers are resident: it only ever waits for lower tickets, and
 * each of those was drawn by a worker that is running. The lowest unfinished one waits for nothing.
 *
 * A worker has several `slots`, each standing for one work-group of the original launch, with its
 * own local memory and barrier. `runtime/merged_kernel.py` writes `table`: a Stage for each launch,
 * their arguments, and patches. A patch names a word of the table that depends on symbolic sizes,
 * and the word of `run.varying` that holds its value, so the table itself never changes.
 */
{% include "common.cl" %}

typedef struct {
    int first, end, awaited, signals;
    int body, groups, slots, slot_bytes;
    int arguments, prefetch_buffer, prefetch_share, prefetch_bytes;
} Stage;

typedef struct {
    int table_vectors, tickets, first_patch, end_patch;
    int varying[{{ varying_words }}];
} Run;

INLINE int worker_item(void) { return get_local_id(0); }
INLINE void worker_barrier(void) { barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); }

#ifdef NVIDIA_AMPERE
INLINE int load_acquire(volatile global int *counter) {
    int value;
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"((ulong)counter) : "memory");
    return value;
}
INLINE void add_release(volatile global int *counter) {
    asm volatile("red.release.gpu.global.add.s32 [%0], 1;" :: "l"((ulong)counter) : "memory");
}
INLINE void slot_barrier(int size) {
    if (size == 32) asm volatile("bar.warp.sync -1;" ::: "memory");
    else if (size * 2 > {{ worker_size }}) asm volatile("bar.sync 1, %0;" :: "r"(size) : "memory");
    else asm volatile("bar.sync %0, %1;" :: "r"(1 + worker_item() / size), "r"(size) : "memory");
}
/* The marker also has the program loaded for Hopper's own target, which allows its local memory. */
INLINE void prefetch_bulk(ulong address, int bytes) {
    asm volatile("//sm_90a cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(address), "r"(bytes));
}
/* Orders what one kernel did in local memory before the next one's bulk copies to it. */
#define RETIRE_LOCAL asm volatile("fence.proxy.async.shared::cta;" ::: "memory")
#else
/* For testing on other devices, with kernels that have no barriers. */
#define load_acquire(counter) atomic_add(counter, 0)
#define add_release(counter) atomic_inc(counter)
#define slot_barrier(size)
#define prefetch_bulk(address, bytes)
#define RETIRE_LOCAL
#endif

#define KERNEL_OF(x, y, z) KERNEL
#define LOCAL(type, name, count) \
    local type *const name = (local type *)free_local; free_local += (sizeof(type) * (count) + 15) & ~15
#define ALIGNED_LOCAL LOCAL
#define get_local_id(axis) ((uint)worker_item() % GROUP_SIZE)
#define get_group_id(axis) group_id
#define get_global_id(axis) (group_id * GROUP_SIZE + get_local_id(0))
#define barrier(fence) slot_barrier(GROUP_SIZE)
#define AWAIT_INPUTS if (get_local_id(0) == 0) while (load_acquire(done) < awaited); barrier(CLK_GLOBAL_MEM_FENCE)
#define FOR_EACH(index) for (int index = get_global_id(0); index < each_count; index = each_count)

{% for body in bodies %}
  {% set values, number = body.given, loop.index0 %}
  {% set count = values.pointers | length + values.asserts %}
typedef struct {
  {% for name, type in values.numbers %}
    {{ type }} {{ name }};
  {% endfor %}
    int offsets[{{ count }}], buffers[{{ count }}];
} Arguments{{ number }};
#define GROUP_SIZE {{ body.group_size }}u
#define KERNEL INLINE void body{{ number }}(local const Arguments{{ number }} *arguments, \
    local const ulong *addresses, local char *free_local, const uint group_id, \
    volatile global int *done, const int awaited)
#define ARGUMENTS \
  {% for name, type in values.pointers %}
    global {{ type }} *const {{ name }} = (global {{ type }} *)addresses[arguments->buffers[{{ loop.index0 }}]] + arguments->offsets[{{ loop.index0 }}]; \
  {% endfor %}
  {% for name, type in values.numbers %}
    const {{ type }} {{ name }} = arguments->{{ name }}; \
  {% endfor %}

#define FAIL_ASSERTION atomic_xchg((global int *)addresses[arguments->buffers[{{ count - 1 }}]], arguments->offsets[{{ count - 1 }}])
  {% for name in body.functions %}
#define {{ name }} {{ name }}_of_body{{ number }}
  {% endfor %}
{{ body.source }}
  {% for name in ["GROUP_SIZE", "KERNEL", "ARGUMENTS", "FAIL_ASSERTION"] + body.functions + body.macros %}
#undef {{ name }}
  {% endfor %}

{% endfor %}

kernel __attribute__((reqd_work_group_size({{ worker_size }}, 1, 1))) void merged(
{% for n in range(buffers) %}
    global char *buffer{{ n }},
{% endfor %}
    volatile global int *counters, global const uint4 *restrict table, const Run run
) {
    local uint4 memory[{{ local_bytes // 16 }}] __attribute__((aligned(1024)));
    local uint4 own_table[{{ table_bytes // 16 }}];
    local ulong addresses[{{ buffers }}];
    local int drawn, varying[{{ varying_words }}];
    volatile global int *const next_ticket = counters, *const done = counters + 32;
    const int item = worker_item(), table_vectors = run.table_vectors, tickets = run.tickets;
    if (item == 0) drawn = atomic_inc(next_ticket);
    for (int at = item; at < table_vectors; at += {{ worker_size }}) own_table[at] = table[at];
    if (item == {{ worker_size - 1 }}) {
{% for n in range(buffers) %}
        addresses[{{ n }}] = (ulong)buffer{{ n }};
{% endfor %}
    }
    if (item == {{ worker_size // 2 }} && run.first_patch < run.end_patch) {
{% for n in range(varying_words) %}
        varying[{{ n }}] = run.varying[{{ n }}];
{% endfor %}
    }
    worker_barrier();
    local int *const words = (local int *)own_table;
    for (int at = run.first_patch + item; at < run.end_patch; at += {{ worker_size }})
        words[words[at] / {{ varying_words }}] = varying[words[at] % {{ varying_words }}];
    worker_barrier();

    local const Stage *stage = (local const Stage *)own_table;
    int ticket = drawn;
    while (ticket < tickets) {
        while (ticket >= stage->end) stage++;
        const int own = ticket - stage->first, count = stage->end - stage->first;
        if (item == {{ worker_size - 1 }} && own * stage->prefetch_share < stage->prefetch_bytes) {
            const int start = own * stage->prefetch_share;
            prefetch_bulk(addresses[stage->prefetch_buffer] + start, min(stage->prefetch_share, stage->prefetch_bytes - start));
        }
        /* A ticket with no work-group must still wait, or it would count as done too soon. */
        const bool body_awaits = own < stage->groups && (false{% for body in bodies %}{{ " || stage->body == %d" % loop.index0 if body.awaits }}{% endfor %});
        if (item == 0 && !body_awaits) while (load_acquire(done) < stage->awaited);
        worker_barrier();
        local const void *arguments = own_table + stage->arguments;
        switch (stage->body) {
{% for body in bodies %}
        case {{ loop.index0 }}: {
            const int slot = item / {{ body.group_size }};
            if (slot < stage->slots)
                #pragma unroll 1
                for (int group = own + slot * count; group < stage->groups; group += stage->slots * count) {
                    body{{ loop.index0 }}(arguments, addresses, (local char *)memory + slot * stage->slot_bytes, group, done, stage->awaited);
  {% if body.uses_local %}
                    RETIRE_LOCAL;
                    slot_barrier({{ body.group_size }});
  {% endif %}
                }
            break;
        }
{% endfor %}
        }
        worker_barrier();
        if (item == 0 && stage->signals) add_release(done);
        if (item == {{ worker_size - 1 }}) drawn = atomic_inc(next_ticket);
        worker_barrier();
        ticket = drawn;
    }
    /* Each worker draws one ticket too many. After the last of those, nothing uses the counters. */
    if (item == 0 && ticket == tickets + (int)get_num_groups(0) - 1) *next_ticket = *done = 0;
}
