/* Products of `count` reflections of D dimensions, one product a lane. Each row of one is reflected on its own. */
#include "lanes.h"

_Static_assert(D <= 64, "a few rows are on the stack");

INLINE void load_units(lane (*units)[D], lane *inverse_lengths, const float *vectors, long block, long products,
                       long count) {
    load(units[0], vectors, block, products, count * D, count * D);
    FOR(k, count) {
        inverse_lengths[k] = 1 / root(at_least(dot(units[k], units[k], D), ZERO + TINY_SQUARE));
        FOR(d, D) units[k][d] *= inverse_lengths[k];
    }
}

/* Row `r` of the product. Reflection k takes `steps[k]` times its unit vector off the row. */
INLINE void reflect(lane *restrict row, long r, const lane (*units)[D], lane *restrict steps, long count) {
    FOR(d, D) row[d] = ZERO + (float)(d == r);
    FOR(k, count) {
        steps[k] = 2 * dot(row, units[k], D);
        FOR(d, D) row[d] -= steps[k] * units[k][d];
    }
}

int forward(const float *vectors, float *output, long products, long count, long threads) {
    int failed = 0;
    EACH_THREAD(if (products > 4 * LANES)) {
        SCRATCH(lane, units, count, [D]);
        SCRATCH(lane, inverse_lengths, count);
        SCRATCH(lane, steps, count);
        SHARE(block, block_count(products)) {
            load_units(units, inverse_lengths, vectors, block, products, count);
            FOR(r, D) {
                lane row[D];
                reflect(row, r, units, steps, count);
                store(row, output + r * D, block, products, D * D, D);
            }
        }
    }
    return failed;
}

int backward(const float *vectors, const float *grad, float *grad_vectors, long products, long count, long threads) {
    int failed = 0;
    EACH_THREAD(if (products > 4 * LANES)) {
        SCRATCH(lane, units, count, [D]);
        SCRATCH(lane, grad_units, count, [D]);
        SCRATCH(lane, inverse_lengths, count);
        SCRATCH(lane, steps, count);
        SHARE(block, block_count(products)) {
            load_units(units, inverse_lengths, vectors, block, products, count);
            memset(grad_units, 0, count * sizeof *grad_units);
            FOR(r, D) {
                lane row[D], grad_row[D];
                reflect(row, r, units, steps, count);
                load(grad_row, grad + r * D, block, products, D * D, D);
                for (long k = count - 1; k >= 0; k--) {
                    lane grad_step = 2 * dot(grad_row, units[k], D);
                    FOR(d, D) {
                        row[d] += steps[k] * units[k][d];
                        grad_units[k][d] -= grad_step * row[d] + steps[k] * grad_row[d];
                        grad_row[d] -= grad_step * units[k][d];
                    }
                }
            }
            FOR(k, count) {
                lane along = dot(grad_units[k], units[k], D);
                FOR(d, D) grad_units[k][d] = (grad_units[k][d] - along * units[k][d]) * inverse_lengths[k];
            }
            store(grad_units[0], grad_vectors, block, products, count * D, count * D);
        }
    }
    return failed;
}
