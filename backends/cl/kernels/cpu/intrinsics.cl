/* What OpenCL C cannot say to an x86 processor, through Clang where the driver is built on it. */
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define FETCH(pointer) __builtin_prefetch((const private char *)(size_t)(pointer), 0, 2)
#else
#define FETCH(pointer)
#endif

/* Adds to each lane the products of its four unsigned bytes and four signed bytes. */
#if defined(__clang__) && defined(__AVX512VNNI__) && !defined(NO_INLINE_ASM)
#define DOT4(sum, unsigneds, signeds) \
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigneds), "v"(signeds))
/* Left alone, the compiler flips the bytes before it broadcasts them, which then takes a shuffle. */
#define MAKE_UNSIGNED(bytes) { __asm__("" : "+v"(bytes)); bytes ^= (int)0x80808080; }
#else
#define MAKE_UNSIGNED(bytes) bytes ^= (int)0x80808080
#define DOT4(sum, unsigneds, signeds) \
    for (int bit = 0; bit < 32; bit += 8) sum += ((unsigneds) >> bit & 255) * ((signeds) << (24 - bit) >> 24)
#endif


{% if interleave is defined and interleave == 2 %}
/* Only PoCL reports AVX2, so these may use Clang's vectors, which go beyond 16 lanes. */
#define LANES(type, count) type __attribute__((vector_size(sizeof(type) * (count))))

/* Loads two bytes for each lane as 16-bit integers, and subtracts the pair in `zeros`. */
#define WIDEN_PAIRS(width, type, pointer, zeros) ({ \
    LANES(type, 2 * width) bytes_; \
    __builtin_memcpy(&bytes_, pointer, sizeof bytes_); \
    typedef LANES(short, 2 * width) Shorts; \
    __builtin_astype(__builtin_convertvector(bytes_, Shorts) - __builtin_astype(zeros, Shorts), int##width); })

/* Adds to each lane the products of its two pairs of 16-bit integers. */
#if !defined(__AVX512BW__) && !(defined(__AVX2__) && {{ width }} < 16)
#define DOT2(sum, a, b) sum += ((a) << 16 >> 16) * ((b) << 16 >> 16) + ((a) >> 16) * ((b) >> 16)
#elif defined(NO_INLINE_ASM)
#define SHORTS(lanes) __builtin_astype(lanes, LANES(short, {{ 2 * width }}))
#define DOT2(sum, a, b) sum += __builtin_astype(__builtin_ia32_pmaddwd{{ 32 * width }}(SHORTS(a), SHORTS(b)), int{{ width }})
#else
#define DOT2(sum, a, b) { \
    __typeof__(sum) products_; \
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=v"(products_) : "v"(a), "v"(b)); }
#endif
{% endif %}
