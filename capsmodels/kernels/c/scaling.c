/* Products of a capsule map with something smaller. Torch makes a pass over the map for each conversion, product and
 * sum, and broadcasts slowly along a capsule. Here each is one pass. The backward passes add to `..._by_thread`. */
#include "lanes.h"

#define EACH_LANE(k, count) for (long k = 0, left = (count); left > 0; k += LANES, left -= LANES)
#define MASKED_ROWS 64

/* out[rows][dim] = x · kept[rows] */
int mask(const stored *x, const unsigned char *kept, stored *out, long rows, long dim, long threads) {
    int failed = 0;
    EACH_THREAD() {
        SCRATCH(float, factors, MASKED_ROWS * dim + LANES); /* a row's last lane runs on into the next row */
        SHARE(part, parts(rows, MASKED_ROWS)) {
            const long first = part * MASKED_ROWS, count = least(MASKED_ROWS, rows - first), at = first * dim;
            FOR(row, count) EACH_LANE(k, dim) *(lane *)(factors + row * dim + k) = ZERO + (float)kept[first + row];
            EACH_LANE(k, count * dim)
                write_lane(out + at + k, left, read_lane(x + at + k, left) * read_floats(factors + k, left));
        }
    }
    return failed;
}

/* out[rows][width] = shortcut + change · gain[width] */
int residual_forward(const stored *change, const float *gain, const float *shortcut, float *out, long rows, long width,
                     long threads) {
    int failed = 0;
    EACH_THREAD() SHARE(row, rows) EACH_LANE(k, width) {
        const long at = row * width + k;
        lane kept = read_floats(shortcut + at, left);
        write_floats(out + at, left, kept + read_lane(change + at, left) * read_floats(gain + k, left));
    }
    return failed;
}

/* out[images][width] = Σ over places of x[images][places][width] · weight[places][width] */
int flat_forward(const stored *x, const float *weight, float *out, long images, long places, long width, long threads) {
    int failed = 0;
    EACH_THREAD() SHARE(image, images) EACH_LANE(k, width) {
        lane sum = ZERO;
        for (long own = k; own < places * width; own += width)
            sum += read_lane(x + image * places * width + own, left) * read_floats(weight + own, left);
        write_floats(out + image * width + k, left, sum);
    }
    return failed;
}

/* For both: the residual sum has one place, and a row for an image. */
int backward(const stored *x, const float *weight, const float *grad, stored *grad_x, float *grad_weight_by_thread,
             long images, long places, long width, long threads) {
    int failed = 0;
    EACH_THREAD() {
        float *grad_weight = grad_weight_by_thread + omp_get_thread_num() * places * width;
        SHARE(image, images) FOR(place, places) EACH_LANE(k, width) {
            const long own = place * width + k, at = image * places * width + own;
            lane given = read_floats(grad + image * width + k, left);
            write_lane(grad_x + at, left, given * read_floats(weight + own, left));
            lane sum = read_floats(grad_weight + own, left);
            write_floats(grad_weight + own, left, sum + given * read_lane(x + at, left));
        }
    }
    return failed;
}
