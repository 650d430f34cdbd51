{# NVIDIA's instructions for a warp of 32 items, and the same in plain OpenCL for any device.

   multiply adds a 16 x 32-byte matrix `a` times the transpose of an 8 x 32-byte matrix `b` to
   16 x 8 sums. Lane 4 g + t holds words t and t + 4 of a row:
       a = (row g: t, row g + 8: t, row g: t + 4, row g + 8: t + 4)     b = (row g: t, t + 4)
       sums = (row g: columns 2 t, 2 t + 1, row g + 8: the same)
   `kinds` are the PTX types of `a` and `b`. Every item of a work-group must make the same calls. #}
{% set total = "int" if kinds[0] == "s8" else "float" %}
{% if not emulated %}
#define WARP_MEMORY(items)
#define MULTIPLY(sums, a, b) sums = multiply(sums, a, b)
#define SWAP_LANES(value, distance) swap_lanes(value, distance)
#define pack_halves pack_pair
#define COMMIT_COPIES asm volatile("cp.async.commit_group;")
#define AWAIT_COPIES(but) asm volatile("cp.async.wait_group " #but ";" ::: "memory")

INLINE {{ total }}4 multiply({{ total }}4 sums, uint4 a, uint2 b) {
    {{ total }} x = sums.x, y = sums.y, z = sums.z, w = sums.w;
  {% if kinds[1] == "tf32" %}
    uint low, high;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(low) : "f"(as_float(b.x)));
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(high) : "f"(as_float(b.y)));
    b = (uint2)(low, high);
  {% endif %}
  {% set wide, held = ("s32", "r") if total == "int" else ("f32", "f") %}
    asm volatile("mma.sync.aligned.m16n8k{{ {'s8': 32, 'f16': 16, 'tf32': 8}[kinds[0]] }}.row.col"
        ".{{ wide }}.{{ kinds | join('.') }}.{{ wide }} "
        "{%raw%}{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};{%endraw%}"
        : "+{{ held }}"(x), "+{{ held }}"(y), "+{{ held }}"(z), "+{{ held }}"(w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return ({{ total }}4)(x, y, z, w);
}

INLINE float swap_lanes(float value, int distance) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(value), "r"(distance));
    return other;
}

INLINE float power_of_two(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

/* The operands `b` for two blocks of 8 columns, from 16 rows of halves that lie `pitch` apart. */
INLINE uint4 load_transposed(local const uint4 *first, int pitch, int lane) {
    uint x, y, z, w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%raw%}{%0, %1, %2, %3}{%endraw%}, [%4];"
        : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"((uint)(size_t)(first + lane % 16 * pitch + lane / 16)) : "memory");
    return (uint4)(x, y, z, w);
}

/* Starts to copy 16 bytes if they are `wanted`, and otherwise zeros. */
INLINE void start_copy(local uint4 *to, global const void *from, int wanted) {
    asm volatile("cp.async.{{ 'ca' if rereads is defined and rereads else 'cg' }}.shared.global [%0], [%1], 16, %2;"
        :: "r"((uint)(size_t)to), "l"((ulong)from), "r"(wanted ? 16 : 0));
}
{% else %}
#define WARP_MEMORY(items) local uint exchange[(items) * 6];
#define MULTIPLY(sums, a, b) sums = multiply(sums, a, b, exchange)
#define SWAP_LANES(value, distance) swap_lanes(value, distance, exchange)
#define COMMIT_COPIES
#define AWAIT_COPIES(but)

INLINE {{ total }} multiply_words(uint a, uint b) {
  {% if total == "int" %}
    const int4 terms = convert_int4(as_char4(a)) * convert_int4(as_{{ "u" if kinds[1] == "u8" }}char4(b));
    return terms.x + terms.y + terms.z + terms.w;
  {% elif kinds[0] == "tf32" %}
    return as_float(a & ~0x1fff) * (isnan(as_float(b)) ? NAN : as_float((b + 0x1000) & ~0x1fff));
  {% else %}
    const float2 terms = unpack_halves2(a) * unpack_halves2(b);
    return terms.x + terms.y;
  {% endif %}
}

INLINE {{ total }}4 multiply({{ total }}4 sums, uint4 a, uint2 b, local uint *exchange) {
    const int item = get_local_id(0);
    vstore4(a, 0, exchange + item * 6);
    vstore2(b, 0, exchange + item * 6 + 4);
    barrier(CLK_LOCAL_MEM_FENCE);
    local const uint *row = exchange + (item & ~3) * 6;
    local const uint *column = exchange + ((item & ~31) + item % 4 * 8) * 6 + 4;
    for (int word = 0; word < 8; word++) {
        const int left = word % 4 * 6 + word / 4 * 2, right = word % 4 * 6 + word / 4;
        sums += ({{ total }}4)(
            multiply_words(row[left], column[right]), multiply_words(row[left], column[right + 24]),
            multiply_words(row[left + 1], column[right]), multiply_words(row[left + 1], column[right + 24]));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return sums;
}

INLINE float swap_lanes(float value, int distance, local uint *exchange) {
    exchange[get_local_id(0)] = as_uint(value);
    barrier(CLK_LOCAL_MEM_FENCE);
    const float other = as_float(exchange[get_local_id(0) ^ distance]);
    barrier(CLK_LOCAL_MEM_FENCE);
    return other;
}

INLINE uint pack_halves(float2 pair) {
    ushort2 bits;
    vstore_half2(pair, 0, (private half *)&bits);
    return as_uint(bits);
}

INLINE float power_of_two(float x) { return exp2(x); }

INLINE uint4 load_transposed(local const uint4 *first, int pitch, int lane) {
    uint words[4];
    for (int n = 0; n < 4; n++) {
        local const ushort *row = (local const ushort *)(first + (n % 2 * 8 + lane % 4 * 2) * pitch + n / 2);
        words[n] = row[lane / 4] | (uint)row[pitch * 8 + lane / 4] << 16;
    }
    return vload4(0, words);
}

INLINE void start_copy(local uint4 *to, global const void *from, int wanted) {
    *to = wanted ? *(global const uint4 *)from : (uint4)0;
}
{% endif %}
