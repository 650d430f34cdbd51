/* What OpenCL C cannot say to an x86 processor, through Clang where the driver is built on it. */
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define FETCH(pointer) __builtin_prefetch((const private char *)(size_t)(pointer), 0, 2)
#else
#define FETCH(pointer)
#endif

/* Adds to each lane the products of its four unsigned bytes and four signed bytes. */
#if defined(__clang__) && defined(__AVX512VNNI__)
#define DOT4(sum, unsigneds, signeds) \
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigneds), "v"(signeds))
#else
#define DOT4(sum, unsigneds, signeds) \
    for (int bit = 0; bit < 32; bit += 8) sum += ((unsigneds) >> bit & 255) * ((signeds) << (24 - bit) >> 24)
#endif

