/* Runs a list of launches as one, on PoCL's CPU device for x86-64.
 *
 * PoCL's threads fall asleep after every launch, and waking them takes longer than a small layer.
 * Here each work-group is a worker that stays on its core. It goes down the list, and calls the
 * function that PoCL built for one work-group of each kernel. `runtime/launch_list.py` writes the
 * records, `runtime/list_runner.py` starts the workers, and `drivers/pocl_abi.py` describes the call.
 *
 * The work-groups of the whole list are numbered in order. A worker owns the same share of every
 * launch, so it mostly reads what it wrote itself, and then helps with the others' shares. A launch
 * starts when all lower numbers are done. That cannot hang, however few workers have a core: a
 * number is only ever held by a worker that is running it, and one worker alone would take them all.
 */
typedef struct {
    ulong function, pointer_count;
    ulong context[{{ context_words }}];
    /* The kernel's pointers, and then its struct of arguments. */
    ulong words[1];
} Record;

typedef struct { ulong value, rest_of_cache_line[{{ counter_bytes // 8 - 1 }}]; } Counter;

typedef struct { ulong records, count, sched_yield; uint first_worker, workers; } List;

/* OpenCL C has no pointers to functions. This steps over the red zone and aligns the stack. */
static inline __attribute__((always_inline)) void call(ulong function, ulong first, ulong second, ulong third) {
    __asm__ volatile(
        "mov %%rsp, %%r12; sub $128, %%rsp; and $-16, %%rsp; xor %%ecx, %%ecx; xor %%r8d, %%r8d;"
        "call *%%rax; mov %%r12, %%rsp"
        : "+a"(function), "+D"(first), "+S"(second), "+d"(third) :
        : "rcx", "r8", "r9", "r10", "r11", "r12", "cc", "memory"
{% for n in range(32) %}
  {% if n == 16 %}
#ifdef __AVX512F__
        {% for k in range(8) %}, "k{{ k }}"{% endfor %}

  {% endif %}
        , "xmm{{ n }}"
{% endfor %}
#endif
    );
}

#define LOAD(counter) __atomic_load_n(&(counter)->value, __ATOMIC_ACQUIRE)

/* MXCSR's default: round to nearest, keep denormals, trap nothing. */
#define DEFAULT_FLOAT_MODE 0x1f80

/* PoCL 4 to 6 mishandle inline assembly in a kernel, but not in a function that it calls. */
__attribute__((noinline)) void work(global Counter *counters, ulong local_memory, const List list, uint worker) {
    /* Worker 0 is the application's own thread, which may have any mode. */
    uint own_mode, mode = DEFAULT_FLOAT_MODE;
    __asm__ volatile("stmxcsr %0; ldmxcsr %1" : "=m"(own_mode) : "m"(mode));
    const uint workers = list.workers;
    global Counter *const done = counters, *const next = counters + 1;
    ulong arguments[{{ most_pointers + 2 }}], start = 0;
    for (ulong n = 0; n < list.count; n++) {
        global const Record *const record = (global const Record *)((global const ulong *)list.records)[n];
        const ulong groups = record->context[0], end = start + groups;
        const uint pointers = record->pointer_count;
        for (uint i = 0; i <= pointers; i++) arguments[i] = (ulong)(record->words + i);
        arguments[pointers + 1] = (ulong)&local_memory;
        /* After a long wait, the awaited worker may be one that needs this core. */
        for (uint spins = 0; LOAD(done) < start; spins++)
            if (spins < {{ spins_before_yield }}) __asm__ volatile("pause");
            else call(list.sched_yield, 0, 0, 0);

        ulong ran = 0;
        for (uint k = 0, owner = worker; k < workers && LOAD(done) < end; k++, owner = owner + 1 < workers ? owner + 1 : 0) {
            const ulong first = start + (owner * groups + workers - 1) / workers;
            const ulong last = start + ((owner + 1) * groups + workers - 1) / workers;
            ulong seen = first < last ? LOAD(next + owner) : last;
            for (ulong number; (number = max(seen, first)) < last;)
                if (__atomic_compare_exchange_n(&next[owner].value, &seen, number + 1, false, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE)) {
                    call(record->function, (ulong)arguments, (ulong)record->context, number - start);
                    seen = number + 1, ran++;
                }
        }
        if (ran) __atomic_fetch_add(&done->value, ran, __ATOMIC_RELEASE);
        start = end;
    }
    __asm__ volatile("ldmxcsr %0" : : "m"(own_mode));
}

kernel void cpu_launch_list(global Counter *counters, local char *memory, const List list) {
    work(counters, (ulong)memory, list, list.first_worker + get_group_id(0));
}
