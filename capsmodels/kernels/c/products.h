/* The matrix product behind the convolutions. Its left side is read through two tables of offsets. It multiplies words:
 * a float, or if BFLOAT16 a pair of numbers that are next to each other in the sum. Sums are in float32. */
#include "lanes.h"

#define PAIR (4 / (long)sizeof(stored))
#define MOST_LANES (LANES / 4) /* of a tile, which is summed in registers */

typedef unsigned word __attribute__((aligned(2), may_alias));
typedef unsigned words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

/* Panels of equal width waste fewer registers than full ones and a narrow last one. */
INLINE long panel_width(long lanes) { return parts(lanes, parts(lanes, MOST_LANES)); }

/* Of `lanes` lanes: the width of the panel with lane `v`, and where in that panel the lane's row `k` lies. */
#define WIDTH(v) least(panel, lanes - (v) / panel * panel)
#define IN_PANEL(k, v) ((k) * WIDTH(v) + (v) % panel)
/* The same place when panels of `depth` rows follow each other. */
#define IN_PANELS(k, v, depth) ((v) / panel * panel * (depth) + IN_PANEL(k, v))

INLINE lane add_products(lane sum, word left, words right) {
#if !BFLOAT16
    return sum + (lane)((words){0} + left) * (lane)right;
#elif LANES == 16 && defined(__AVX512BF16__)
    return (lane)_mm512_dpbf16_ps((__m512)sum, (__m512bh)right, (__m512bh)_mm512_set1_epi32(left));
#else
    words both = (words){0} + left;
    return sum + (lane)(both << 16) * (lane)(right << 16) + (lane)(both & ~0xFFFFu) * (lane)(right & ~0xFFFFu);
#endif
}

/* sums[r] += Σ_k left[rows[r] + columns[k]] · right[k], over rows of `lanes` that lie `step` apart. With `start`,
 * every row begins as that instead. */
INLINE void multiply_tiles(const long lanes, lane *sums, long step, const lane *start, const stored *left,
                           const long *rows, long count, const long *columns, long depth, const words *right) {
    const long tall = lanes == MOST_LANES ? 6 : 8;
    for (long top = 0; top < count; top += tall) {
        lane sum[8][MOST_LANES];
        const stored *row[8];
        UNROLLED(r, tall) {
            const long own = least(top + r, count - 1);
            row[r] = left + rows[own];
            __asm__("" : "+r"(row[r])); /* or the compiler keeps these pointers in vectors */
            UNROLLED(v, lanes) sum[r][v] = (start ? start : sums + own * step)[v];
        }
        PRAGMA(GCC unroll 1) FOR(k, depth) {
            const long column = columns[k];
            UNROLLED(r, tall) UNROLLED(v, lanes)
                sum[r][v] = add_products(sum[r][v], *(const word *)(row[r] + column), right[k * lanes + v]);
        }
        UNROLLED(r, tall) if (top + r < count) UNROLLED(v, lanes) sums[(top + r) * step + v] = sum[r][v];
    }
}

static __attribute__((noinline)) void multiply(long lanes, lane *sums, long step, const lane *start,
                                               const stored *left, const long *rows, long count, const long *columns,
                                               long depth, const words *right) {
    UNROLLED(v, MOST_LANES)
        if (lanes == v + 1) multiply_tiles(v + 1, sums, step, start, left, rows, count, columns, depth, right);
}

/* Each thread has `size` lanes of sums. Adds them all to the first thread's. */
INLINE void add_up_threads(lane *sums, long threads, long size) {
    for (long t = 1; t < threads; t++) FOR(k, size) sums[k] += sums[t * size + k];
}
