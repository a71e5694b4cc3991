/* Capsules are too short to vectorise one at a time, so every kernel works on LANES images or positions at once:
 * a `lane` holds the same number from each. No arithmetic mixes them, so a result never depends on its batch. */
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "storage.h"

typedef int lane_mask __attribute__((vector_size(4 * LANES), aligned(4)));
typedef float eight __attribute__((vector_size(32), aligned(4), may_alias));

#define FOR(index, count) for (long index = 0; index < (count); index++)
#define ZERO ((lane){0})
#define TINY_SQUARE 1e-20f

/* A thread's stack may be as small as 128 KB, so an array whose size depends on the input lives on the heap, until its
 * scope ends. `SCRATCH(lane, x, rows, [4])` stands for `lane x[rows][4]`. Without memory it sets `failed`, which every
 * kernel returns. */
#define SCRATCH(type, name, count, ...)                                                  \
    __attribute__((cleanup(release))) type(*name) __VA_ARGS__ = allocate((count) * sizeof *name); \
    failed |= !name

/* Whole cache lines, so that no two threads share one. The sanitiser needs the exact size. */
INLINE void *allocate(size_t bytes) {
#if defined(__SANITIZE_ADDRESS__)
    return malloc(bytes);
#else
    return aligned_alloc(64, (bytes / 64 + 1) * 64);
#endif
}

INLINE void release(void *variable) {
    void *memory;
    memcpy(&memory, variable, sizeof memory);
    free(memory);
}

#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define UNROLLED(index, count) PRAGMA(GCC unroll 16) FOR(index, count)
#define EACH_THREAD(...) PRAGMA(omp parallel num_threads(threads) reduction(| : failed) __VA_ARGS__)
/* Within EACH_THREAD: this thread's share of a loop. */
#define SHARE(index, count) PRAGMA(omp for schedule(static) nowait) FOR(index, count) if (!failed)

/* Shuffles each eight lanes of `a` and `b` alike; 8 to 15 stand for those of `b`. */
#if LANES == 16
#define LOW(i) (i < 8 ? i : i + 8)
#define HALF(up, a, b, c, d, e, f, g, h) \
    LOW(a) + up, LOW(b) + up, LOW(c) + up, LOW(d) + up, LOW(e) + up, LOW(f) + up, LOW(g) + up, LOW(h) + up
#define PLACES(...) HALF(0, __VA_ARGS__), HALF(8, __VA_ARGS__)
#else
#define PLACES(...) __VA_ARGS__
#endif
#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, PLACES(__VA_ARGS__))
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (lane_mask){PLACES(__VA_ARGS__)})
#endif

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long parts(long whole, long part) { return (whole + part - 1) / part; }
INLINE long block_count(long rows) { return parts(rows, LANES); }
INLINE long rows_in(long block, long rows) { return least(rows - block * LANES, LANES); }

/* Asks the cache for the tensor's `run`-th run of `lanes` lanes, which may lie beyond its end. A processor does not
 * foresee a walk down columns, and fetches nothing while a kernel only computes. */
INLINE void prefetch(const void *tensor, long run, long lanes) {
    const size_t bytes = lanes * sizeof(stored_lane);
    for (size_t k = 0; k < bytes; k += 64) __builtin_prefetch((void *)((size_t)tensor + run * bytes + k), 0, 2);
}

INLINE lane pick(lane_mask mask, lane yes, lane no) { return (lane)((mask & (lane_mask)yes) | (~mask & (lane_mask)no)); }

/* A NaN in x stays, so that a diverged run is noticed. */
INLINE lane at_least(lane x, lane floor) {
#if LANES == 16
    return (lane)_mm512_max_ps((__m512)floor, (__m512)x);
#elif defined(__AVX__)
    return (lane)_mm256_max_ps((__m256)floor, (__m256)x);
#else
    return pick(x < floor, floor, x);
#endif
}

INLINE lane root(lane x) {
    FOR(l, LANES) x[l] = __builtin_sqrtf(x[l]);
    return x;
}

INLINE lane dot(const lane *a, const lane *b, long count) {
    lane even = ZERO, odd = ZERO;
    FOR(k, count / 2) even += a[2 * k] * b[2 * k], odd += a[2 * k + 1] * b[2 * k + 1];
    if (count % 2) even += a[count - 1] * b[count - 1];
    return even + odd;
}

INLINE float total(lane x) {
    float sum = 0;
    FOR(l, LANES) sum += x[l];
    return sum;
}

INLINE int any(lane_mask mask) {
#if LANES == 16
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
#else
    int found = 0;
    FOR(l, LANES) found |= mask[l];
    return found;
#endif
}

/* Transposes each 8×8 square of eight lanes. */
INLINE void transpose(const lane *from, lane *to) {
    lane a[8], b[8];
    FOR(r, 4) {
        b[2 * r] = SHUFFLE(from[2 * r], from[2 * r + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        b[2 * r + 1] = SHUFFLE(from[2 * r], from[2 * r + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    FOR(half, 2) FOR(r, 2) {
        a[4 * half + 2 * r] = SHUFFLE(b[4 * half + r], b[4 * half + r + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        a[4 * half + 2 * r + 1] = SHUFFLE(b[4 * half + r], b[4 * half + r + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    FOR(r, 4) {
        to[r] = SHUFFLE(a[r], a[r + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        to[r + 4] = SHUFFLE(a[r], a[r + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

/* Read `width` numbers from each row of a block, one row a lane. Lanes past the last row are zero. */
INLINE void load(lane *to, const stored *matrix, long block, long rows, long stride, long width) {
    const stored *from = matrix + block * LANES * stride;
    long present = rows_in(block, rows), k = 0;
    for (lane square[8]; present == LANES && k + 8 <= width; k += 8) {
        FOR(r, 8) square[r] = gather(from + r * stride + k, 8 * stride);
        transpose(square, to + k);
    }
    for (; k < width; k++) {
        to[k] = ZERO;
        FOR(l, present) to[k][l] = widen(from[l * stride + k]);
    }
}

INLINE void store(const lane *from, stored *matrix, long block, long rows, long stride, long width) {
    stored *to = matrix + block * LANES * stride;
    long present = rows_in(block, rows), k = 0;
    for (lane square[8]; present == LANES && k + 8 <= width; k += 8) {
        transpose(from + k, square);
        FOR(r, 8) scatter(square[r], to + r * stride + k, 8 * stride);
    }
    for (; k < width; k++) FOR(l, present) to[l * stride + k] = narrow(from[k][l]);
}

/* y = M x, for a row-major matrix that is the same in every lane. */
INLINE void apply(const float *matrix, const lane *restrict x, lane *restrict y, long rows, long columns) {
    FOR(r, rows) {
        lane sum = matrix[r * columns] * x[0];
        for (long c = 1; c < columns; c++) sum += matrix[r * columns + c] * x[c];
        y[r] = sum;
    }
}

/* x += Mᵀ y */
INLINE void add_transposed(const float *matrix, const lane *restrict y, lane *restrict x, long rows, long columns) {
    FOR(r, rows) FOR(c, columns) x[c] += matrix[r * columns + c] * y[r];
}
