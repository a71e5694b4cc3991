/* Batch norm in training over [rows][channels], and the ReLU after it if `rectify`.
 * A few rows count as one long row of `period` lanes, so that any number of channels fills whole lanes. */
#include <math.h>

#include "lanes.h"

#define STRIP 32 /* long rows that one lane goes down, with its terms and sums in registers */
/* This thread's lanes `v` of its strips. */
#define EACH_COLUMN \
    PRAGMA(omp for schedule(static)) FOR(strip, parts(size, STRIP * period * LANES)) FOR(v, period)
#define DOWN_COLUMN                                                                                               \
    for (long at = (strip * STRIP * period + v) * LANES, end = least(size, (strip + 1) * STRIP * period * LANES); \
         at < end; at += period * LANES)

/* Each lane asks for its share of the next strip. */
#define PREFETCH(map) prefetch(map, (strip + 1) * period + v, STRIP)

INLINE long lanes_in_period(long channels) { return channels / least(channels & -channels, LANES); }

static void repeat(lane *long_row, long channel, long channels, float value) {
    for (long k = channel; k < lanes_in_period(channels) * LANES; k += channels) ((float *)long_row)[k] = value;
}

/* One copy, because the backward pass must find the very signs that the forward pass rectified. */
static void repeat_affine(lane *scale, lane *shift, const float *gain, const float *bias, const float *variance,
                          long channels, float epsilon) {
    FOR(c, channels) {
        repeat(scale, c, channels, gain[c] * (1 / sqrtf(variance[c] + epsilon)));
        repeat(shift, c, channels, bias[c]);
    }
}

/* `sums` holds a long row for each thread. */
static double channel_total(const lane *sums, long channel, long channels, long threads) {
    double sum = 0;
    for (long k = channel; k < threads * lanes_in_period(channels) * LANES; k += channels)
        sum += ((const float *)sums)[k];
    return sum;
}

/* x − mean, and zero beyond the end of x. */
INLINE lane centred(const stored *x, long left, lane mean) {
    lane difference = read_lane(x, left) - mean;
    return left >= LANES ? difference : read_floats((lane[]){difference}, left);
}

/* `moments` gets each channel's mean, and then its variance. */
int forward(const stored *x, const float *gain, const float *bias, stored *out, float *moments, long rows,
            long channels, float epsilon, long rectify, long threads) {
    const long size = rows * channels, period = lanes_in_period(channels);
    const lane floor = ZERO + (rectify ? 0 : -INFINITY);
    int failed = 0;
    SCRATCH(lane, sums, 2, [threads * period]);
    SCRATCH(lane, terms, 3, [period]);
    if (failed) return failed;
    memset(sums, 0, 2 * sizeof *sums);
    lane *means = terms[0], *scales = terms[1], *shifts = terms[2];
    EACH_THREAD() {
        const long own = omp_get_thread_num() * period;
        EACH_COLUMN {
            lane sum = ZERO;
            PREFETCH(x);
            DOWN_COLUMN sum += read_lane(x + at, size - at);
            sums[0][own + v] += sum;
        }
        PRAGMA(omp single) FOR(c, channels)
            repeat(means, c, channels, moments[c] = channel_total(sums[0], c, channels, threads) / rows);
        EACH_COLUMN {
            lane square = ZERO, mean = means[v];
            PREFETCH(x);
            DOWN_COLUMN {
                lane difference = centred(x + at, size - at, mean);
                square += difference * difference;
            }
            sums[1][own + v] += square;
        }
        PRAGMA(omp single) {
            FOR(c, channels) moments[channels + c] = channel_total(sums[1], c, channels, threads) / rows;
            repeat_affine(scales, shifts, gain, bias, moments + channels, channels, epsilon);
        }
        EACH_COLUMN {
            const lane mean = means[v], scale = scales[v], shift = shifts[v];
            PREFETCH(x), PREFETCH(out);
            DOWN_COLUMN
                write_lane(out + at, size - at, at_least(centred(x + at, size - at, mean) * scale + shift, floor));
        }
    }
    return failed;
}

/* `grad_affine` gets the gain's gradient, and then the bias's. */
int backward(const stored *x, const float *gain, const float *bias, const float *moments, const stored *grad,
             stored *grad_x, float *grad_affine, long rows, long channels, float epsilon, long rectify, long threads) {
    const long size = rows * channels, period = lanes_in_period(channels);
    const lane floor = ZERO + (rectify ? 0 : -INFINITY);
    int failed = 0;
    SCRATCH(lane, sums, 2, [threads * period]);
    SCRATCH(lane, terms, 5, [period]);
    if (failed) return failed;
    memset(sums, 0, 2 * sizeof *sums);
    lane *means = terms[0], *scales = terms[1], *shifts = terms[2], *mean_grads = terms[3], *slopes = terms[4];
    FOR(c, channels) repeat(means, c, channels, moments[c]);
    repeat_affine(scales, shifts, gain, bias, moments + channels, channels, epsilon);
    EACH_THREAD() {
        const long own = omp_get_thread_num() * period;
        EACH_COLUMN {
            lane sum = ZERO, product = ZERO, mean = means[v], scale = scales[v], shift = shifts[v];
            PREFETCH(x), PREFETCH(grad);
            DOWN_COLUMN {
                lane difference = centred(x + at, size - at, mean);
                lane passed = pick(difference * scale + shift <= floor, ZERO, read_lane(grad + at, size - at));
                sum += passed, product += passed * difference;
            }
            sums[0][own + v] += sum, sums[1][own + v] += product;
        }
        PRAGMA(omp single) FOR(c, channels) {
            float inverse = 1 / sqrtf(moments[channels + c] + epsilon);
            grad_affine[c] = inverse * channel_total(sums[1], c, channels, threads);
            grad_affine[channels + c] = channel_total(sums[0], c, channels, threads);
            repeat(slopes, c, channels, inverse * grad_affine[c] / rows);
            repeat(mean_grads, c, channels, grad_affine[channels + c] / rows);
        }
        EACH_COLUMN {
            const lane mean = means[v], scale = scales[v], shift = shifts[v];
            const lane mean_grad = mean_grads[v], slope = slopes[v];
            PREFETCH(x), PREFETCH(grad), PREFETCH(grad_x);
            DOWN_COLUMN {
                lane difference = centred(x + at, size - at, mean);
                lane passed = pick(difference * scale + shift <= floor, ZERO, read_lane(grad + at, size - at));
                write_lane(grad_x + at, size - at, scale * (passed - mean_grad - difference * slope));
            }
        }
    }
    return failed;
}
