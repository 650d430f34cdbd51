/* Each kernel takes one structure of parameters, then its inputs, then its output.
 * Strides count elements. library.py mirrors the structures. */
#include <math.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

enum { MAX_RANK = 8, ALIGNMENT = 64 };
enum { HALF_EVEN, SINGLE, DOUBLE };
enum { ADD, SUBTRACT, MULTIPLY, MAXIMUM, MINIMUM };
enum { CLIP, LEAKY_RELU, SIGMOID, HARD_SWISH };

typedef struct { int64_t rank, sizes[MAX_RANK], a[MAX_RANK], b[MAX_RANK]; } Broadcast;
typedef struct { float scale; int32_t zero; } Scale;
typedef struct { float factor; int32_t fraction, exponent, weight_zero; } Channel;
typedef struct { float low, high; Scale x, y; int32_t rounding; } Epilogue;
typedef struct { int64_t input, output, window, stride, dilation, before, x, y; } Axis;

typedef struct {
    int64_t batch, groups, inputs, outputs; /* Channels are counted in one group. */
    int64_t x_batch, x_channel, y_batch, y_channel;
    Axis rows, columns;
    Epilogue epilogue;
} Convolution;

typedef struct {
    Broadcast batch;
    int64_t rows, columns, depth, a_row, a_depth, b_depth, b_column;
    Epilogue epilogue;
} Product;

typedef struct { Broadcast shape; int32_t function, rounding; Scale a, b, y; } Binary;
typedef struct { int64_t count; int32_t function, rounding; float alpha, beta; Scale x, y; } Unary;

static atomic_llong held;

void *allocate(int64_t bytes) {
    int64_t *block = NULL;
    if (posix_memalign((void **)&block, ALIGNMENT, bytes + ALIGNMENT)) return NULL;
    *block = bytes;
    held += bytes;
    return (char *)block + ALIGNMENT;
}

void release(void *memory) {
    int64_t *block = (int64_t *)((char *)memory - ALIGNMENT);
    held -= *block;
    free(block);
}

int64_t allocated_bytes(void) { return held; }

/* A NaN fails both comparisons, and so passes through. */
static float clamp(float x, float low, float high) {
    if (x < low) return low;
    if (x > high) return high;
    return x;
}

static float dequantize(int8_t x, Scale scale) {
    return (x - scale.zero) * scale.scale;
}

static int8_t quantize(float x, Scale scale, int32_t rounding) {
    float steps = x / scale.scale;
    steps = rounding == HALF_EVEN ? rintf(steps) : roundf(steps);
    return clamp(steps + scale.zero, INT8_MIN, INT8_MAX);
}

static int64_t shift_half_up(int64_t x, int32_t places) {
    int64_t half = (INT64_C(1) << places) >> 1;
    return (x + half) >> places;
}

static int64_t scale_twice(int32_t sum, Channel channel) {
    int32_t left = channel.exponent > 0 ? channel.exponent : 0;
    int64_t shifted = sum * (INT64_C(1) << left);
    if (shifted > INT32_MAX) shifted = INT32_MAX;
    if (shifted < INT32_MIN) shifted = INT32_MIN;
    int64_t high = shift_half_up(shifted * channel.fraction, 31);
    int64_t size = shift_half_up(llabs(high), left - channel.exponent);
    return high < 0 ? -size : size;
}

static int8_t requantize(int32_t sum, Channel channel, const Epilogue *e) {
    float steps;
    if (e->rounding == HALF_EVEN)
        steps = rintf(sum * channel.factor);
    else if (e->rounding == SINGLE)
        steps = shift_half_up((int64_t)sum * channel.fraction, 31 - channel.exponent);
    else
        steps = scale_twice(sum, channel);
    return clamp(steps + e->y.zero, e->low, e->high);
}

static int64_t elements(const Broadcast *shape) {
    int64_t count = 1;
    for (int32_t axis = 0; axis < shape->rank; axis++) count *= shape->sizes[axis];
    return count;
}

/* Where element `index` of the result lies in an operand with these strides. */
static int64_t locate(const Broadcast *shape, const int64_t *strides, int64_t index) {
    int64_t offset = 0;
    for (int32_t axis = shape->rank - 1; axis >= 0; axis--) {
        offset += index % shape->sizes[axis] * strides[axis];
        index /= shape->sizes[axis];
    }
    return offset;
}

/* The offset of a tap along one axis of the input, or -1 in the padding. */
static int64_t tap(const Axis *axis, int64_t position, int64_t index) {
    int64_t place = position * axis->stride + index * axis->dilation - axis->before;
    return place >= 0 && place < axis->input ? place * axis->x : -1;
}

static float window_f32(const Convolution *p, const float *x, const float *w, int64_t row,
                        int64_t column) {
    float sum = 0;
    for (int64_t c = 0; c < p->inputs; c++)
        for (int64_t i = 0; i < p->rows.window; i++)
            for (int64_t j = 0; j < p->columns.window; j++, w++) {
                int64_t down = tap(&p->rows, row, i), across = tap(&p->columns, column, j);
                if (down < 0 || across < 0) continue;
                sum += x[c * p->x_channel + down + across] * *w;
            }
    return sum;
}

static int32_t window_i8(const Convolution *p, const int8_t *x, const int8_t *w, int32_t w_zero,
                         int64_t row, int64_t column) {
    int32_t sum = 0;
    for (int64_t c = 0; c < p->inputs; c++)
        for (int64_t i = 0; i < p->rows.window; i++)
            for (int64_t j = 0; j < p->columns.window; j++, w++) {
                int64_t down = tap(&p->rows, row, i), across = tap(&p->columns, column, j);
                if (down < 0 || across < 0) continue;
                int32_t value = x[c * p->x_channel + down + across] - p->epilogue.x.zero;
                sum += value * (*w - w_zero);
            }
    return sum;
}

void convolution_f32(const Convolution *p, const float *x, const float *w, const float *bias,
                     float *y) {
    int64_t depth = p->inputs * p->rows.window * p->columns.window;
    for (int64_t n = 0; n < p->batch; n++)
        for (int64_t o = 0; o < p->groups * p->outputs; o++) {
            const float *group = x + n * p->x_batch + o / p->outputs * p->inputs * p->x_channel;
            float *plane = y + n * p->y_batch + o * p->y_channel;
            for (int64_t r = 0; r < p->rows.output; r++)
                for (int64_t c = 0; c < p->columns.output; c++) {
                    float sum = window_f32(p, group, w + o * depth, r, c);
                    if (bias) sum += bias[o];
                    sum = clamp(sum, p->epilogue.low, p->epilogue.high);
                    plane[r * p->rows.y + c * p->columns.y] = sum;
                }
        }
}

void convolution_i8(const Convolution *p, const Channel *channels, const int8_t *x,
                    const int8_t *w, const int32_t *bias, int8_t *y) {
    int64_t depth = p->inputs * p->rows.window * p->columns.window;
    for (int64_t n = 0; n < p->batch; n++)
        for (int64_t o = 0; o < p->groups * p->outputs; o++) {
            const int8_t *group = x + n * p->x_batch + o / p->outputs * p->inputs * p->x_channel;
            int8_t *plane = y + n * p->y_batch + o * p->y_channel;
            for (int64_t r = 0; r < p->rows.output; r++)
                for (int64_t c = 0; c < p->columns.output; c++) {
                    int32_t sum = window_i8(p, group, w + o * depth, channels[o].weight_zero, r, c);
                    if (bias) sum += bias[o];
                    int8_t result = requantize(sum, channels[o], &p->epilogue);
                    plane[r * p->rows.y + c * p->columns.y] = result;
                }
        }
}

void matmul_f32(const Product *p, const float *a, const float *b, const float *bias, float *y) {
    for (int64_t n = 0; n < elements(&p->batch); n++) {
        const float *left = a + locate(&p->batch, p->batch.a, n);
        const float *right = b + locate(&p->batch, p->batch.b, n);
        for (int64_t r = 0; r < p->rows; r++)
            for (int64_t c = 0; c < p->columns; c++) {
                float sum = 0;
                for (int64_t k = 0; k < p->depth; k++) {
                    float value = left[r * p->a_row + k * p->a_depth];
                    sum += value * right[k * p->b_depth + c * p->b_column];
                }
                if (bias) sum += bias[c];
                *y++ = clamp(sum, p->epilogue.low, p->epilogue.high);
            }
    }
}

void matmul_i8(const Product *p, const Channel *channels, const int8_t *a, const int8_t *b,
               const int32_t *bias, int8_t *y) {
    for (int64_t n = 0; n < elements(&p->batch); n++) {
        const int8_t *left = a + locate(&p->batch, p->batch.a, n);
        const int8_t *right = b + locate(&p->batch, p->batch.b, n);
        for (int64_t r = 0; r < p->rows; r++)
            for (int64_t c = 0; c < p->columns; c++) {
                int32_t sum = 0;
                for (int64_t k = 0; k < p->depth; k++) {
                    int32_t value = left[r * p->a_row + k * p->a_depth] - p->epilogue.x.zero;
                    int32_t weight = right[k * p->b_depth + c * p->b_column];
                    sum += value * (weight - channels[c].weight_zero);
                }
                if (bias) sum += bias[c];
                *y++ = requantize(sum, channels[c], &p->epilogue);
            }
    }
}

static float combine(int32_t function, float a, float b) {
    if (function == ADD) return a + b;
    if (function == SUBTRACT) return a - b;
    if (function == MULTIPLY) return a * b;
    if (isnan(a) || isnan(b)) return NAN;
    return function == MAXIMUM ? fmaxf(a, b) : fminf(a, b);
}

void binary_f32(const Binary *p, const float *a, const float *b, float *y) {
    int64_t count = elements(&p->shape);
    for (int64_t i = 0; i < count; i++) {
        float left = a[locate(&p->shape, p->shape.a, i)];
        float right = b[locate(&p->shape, p->shape.b, i)];
        y[i] = combine(p->function, left, right);
    }
}

void binary_i8(const Binary *p, const int8_t *a, const int8_t *b, int8_t *y) {
    int64_t count = elements(&p->shape);
    for (int64_t i = 0; i < count; i++) {
        float left = dequantize(a[locate(&p->shape, p->shape.a, i)], p->a);
        float right = dequantize(b[locate(&p->shape, p->shape.b, i)], p->b);
        y[i] = quantize(combine(p->function, left, right), p->y, p->rounding);
    }
}

static float activate(const Unary *p, float x) {
    if (p->function == CLIP) return clamp(x, p->alpha, p->beta);
    if (p->function == LEAKY_RELU) return x < 0 ? p->alpha * x : x;
    if (p->function == SIGMOID) return 1 / (1 + expf(-x));
    return x * clamp(x / 6 + 0.5f, 0, 1);
}

void activation_f32(const Unary *p, const float *x, float *y) {
    for (int64_t i = 0; i < p->count; i++) y[i] = activate(p, x[i]);
}

void activation_i8(const Unary *p, const int8_t *x, int8_t *y) {
    for (int64_t i = 0; i < p->count; i++)
        y[i] = quantize(activate(p, dequantize(x[i], p->x)), p->y, p->rounding);
}
