/* ReLU, then a depthwise 3×3 convolution with a border of zeros, over [batch][height][width][groups] lanes of channels.
 * `filters` is [9][groups]. One image's map of one lane is worked on at a time, in a padded copy. */
#include "lanes.h"

#define TAP(t) [stride * y + (t) / 3][stride * x + (t) % 3]
#define EACH_TAP PRAGMA(GCC unroll 9) FOR(t, 9)
/* Each group asks for its share of the next image. */
#define PREFETCH(map, places) prefetch(map, (image + 1) * groups + group, places)

static void rectify(long height, long width, lane (*restrict padded)[width + 2], const stored_lane *in, long groups) {
    FOR(y, height) FOR(x, width) padded[y + 1][x + 1] = at_least(widen_lane(in[(y * width + x) * groups]), ZERO);
}

int forward(const stored_lane *in, const lane *filters, stored_lane *out, long batch, long height, long width,
            long groups, long stride, long threads) {
    const long rows = (height - 1) / stride + 1, columns = (width - 1) / stride + 1;
    int failed = 0;
    EACH_THREAD() {
        SCRATCH(lane, padded, height + 2, [width + 2]);
        if (!failed) memset(padded, 0, (height + 2) * sizeof *padded);
        SHARE(image, batch) FOR(group, groups) {
            lane filter[9];
            PREFETCH(in, height * width), PREFETCH(out, rows * columns);
            EACH_TAP filter[t] = filters[t * groups + group];
            rectify(height, width, padded, in + image * height * width * groups + group, groups);
            FOR(y, rows) FOR(x, columns) {
                lane sum = ZERO;
                EACH_TAP sum += filter[t] * padded TAP(t);
                out[((image * rows + y) * columns + x) * groups + group] = narrow_lane(sum);
            }
        }
    }
    return failed;
}

/* Adds to `grad_filters_by_thread`. */
int backward(const stored_lane *in, const lane *filters, const stored_lane *grad, stored_lane *grad_in,
             lane *grad_filters_by_thread, long batch, long height, long width, long groups, long stride, long threads) {
    const long rows = (height - 1) / stride + 1, columns = (width - 1) / stride + 1;
    int failed = 0;
    EACH_THREAD() {
        SCRATCH(lane, padded, height + 2, [width + 2]);
        SCRATCH(lane, spread, height + 2, [width + 2]); /* each output's gradient, at the centre of its window */
        if (!failed) memset(padded, 0, (height + 2) * sizeof *padded), memset(spread, 0, (height + 2) * sizeof *spread);
        lane *grad_filters = grad_filters_by_thread + omp_get_thread_num() * 9 * groups;
        SHARE(image, batch) FOR(group, groups) {
            const long first = image * height * width * groups + group;
            lane filter[9], sum[9] = {0};
            PREFETCH(in, height * width), PREFETCH(grad, rows * columns), PREFETCH(grad_in, height * width);
            rectify(height, width, padded, in + first, groups);
            FOR(y, rows) FOR(x, columns) {
                lane given = spread TAP(4) = widen_lane(grad[((image * rows + y) * columns + x) * groups + group]);
                EACH_TAP sum[t] += given * padded TAP(t);
            }
            EACH_TAP grad_filters[t * groups + group] += sum[t], filter[t] = filters[(8 - t) * groups + group];
            FOR(y, height) FOR(x, width) {
                lane back = ZERO;
                EACH_TAP back += filter[t] * spread[y + t / 3][x + t % 3];
                grad_in[first + (y * width + x) * groups] = narrow_lane(pick(padded[y + 1][x + 1] <= 0, ZERO, back));
            }
        }
    }
    return failed;
}
