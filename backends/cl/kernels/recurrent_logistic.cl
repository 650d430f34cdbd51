/* The fixed-point functions of integer LSTMs. Qm.n has m whole and n fractional bits. */
#define RESCALE(x, factors, row) scale_double(x, factors[2 * (row)], factors[2 * (row) + 1])

INLINE int short_sum(int a, int b) { return clamp(add_sat(a, b), -32768, 32767); }
INLINE int byte_sum(int a, int b) { return clamp(add_sat(a, b), -128, 127); }
INLINE int short_product(int a, int b) { return min((a * b + (1 << 14)) >> 15, 32767); }
INLINE int int_product(int a, int b) { return convert_int_sat(((long)a * b + (1 << 30)) >> 31); }
INLINE int shift_away(int x, int places) { return (x + (1 << (places - 1)) - (x < 0)) >> places; }

/* exp(-size) as Q0.15: a series about -1/8 for the last quarter, and a factor for each bit above. */
INLINE int fixed_decay(int size, int bits) {
    const int quarter = 1 << (bits - 2), rest = (-size & (quarter - 1)) - quarter;
    const int u = rest * (1 << (15 - bits)) + 4096, square = short_product(u, u);
    const int higher = shift_away(short_product(square, square), 2) + short_product(square, u);
    const int series = u + shift_away(short_product(higher, 10923) + square, 1);
    const int quarters = (size + rest) >> (bits - 2);
    int result = min(28918 + short_product(28918, series), 32767);
{% for factor in (25520, 19875, 12055, 4435, 600, 11, 0) %}
    if (quarters & {{ 2 ** loop.index0 }}) result = short_product(result, {{ factor }});
{% endfor %}
    return size == 0 ? 32767 : size > 32 << bits ? 0 : result;
}

/* 2 / (1 + x), from Q0.15 to Q2.13, by Newton's method from the line 48/17 - 16/17 (1 + x). */
INLINE int two_over_one_plus(int x) {
    const int mean = (x + 32768) >> 1;
    int guess = 23130 + short_product(mean, -15420);
    for (int turn = 0; turn < 3; turn++)
        guess += 4 * short_product(guess, 8192 - short_product(mean, guess));
    return guess;
}

static int fixed_sigmoid(int x) {
    const int upper = min(2 * two_over_one_plus(fixed_decay(abs(x), 12)), 32767);
    return x > 0 ? upper : x < 0 ? 32767 - upper : 16384;
}

static int fixed_tanh(int x, int bits) {
    const int size = min(4 * (two_over_one_plus(fixed_decay(abs(x), bits - 1)) - 8192), 32767);
    return x > 0 ? size : x < 0 ? -size : 0;
}

/* 1 / sqrt(x) as a multiplier and a power of two, by Newton's method in Q3.28. */
static int2 inverse_root(int x) {
    if (x <= 1) return (int2)(INT_MAX, 0);
    const int fours = (4 - (int)clz(x)) >> 1, shift = 11 + fours;
    const int halved = shift_away((fours > 0 ? x >> 2 * fours : x << -2 * fours) >> 1, 1);
    int root = 1 << 28;
    for (int turn = 0; turn < 5; turn++) {
        const int cube = convert_int_sat(64L * int_product(int_product(root, root), root));
        root = convert_int_sat(8L * (int_product(3 << 27, root) - int_product(halved, cube)));
    }
    return (int2)(int_product(root, 1518500250) << max(-shift, 0), -max(shift, 0));
}
