/* Attention routing among N capsules of D dimensions, for `places` such sets.
 * `matrices` is M = W_Qᵀ W_K / √D, then W_V. Index i is a child and j a parent. */
#include "activations.h"

_Static_assert(D <= 64, "a few capsules are on the stack");

typedef struct {
    lane u[N][D];     /* the capsules */
    lane key[N][D];   /* M u_i */
    lane c[N][N];     /* c[i][j]: entmax over j of u_j · key_i */
    lane mixed[N][D]; /* Σ_i c_ij u_i */
    lane s[N][D];     /* W_V mixed_j */
} Attention;

/* Each capsule asks for its share of the next block. */
#define PREFETCH(map, capsule) prefetch(map, (block + 1) * N + capsule, D)

/* to[a] = Σ_b weights[a * a_step + b * b_step] from[b], added to what is there if `add` */
INLINE void mix(lane (*restrict to)[D], const lane *weights, long a_step, long b_step, const lane (*from)[D], int add) {
    FOR(a, N) {
        lane sum[D];
        FOR(d, D) sum[d] = add ? to[a][d] : ZERO;
        _Pragma("GCC unroll 1") FOR(b, N) FOR(d, D) sum[d] += weights[a * a_step + b * b_step] * from[b][d];
        FOR(d, D) to[a][d] = sum[d];
    }
}

/* products[i][j] = a_i · b_j */
INLINE void all_dots(lane (*restrict products)[N], const lane (*a)[D], const lane (*b)[D]) {
    FOR(i, N) _Pragma("GCC unroll 2") FOR(j, N) products[i][j] = dot(a[i], b[j], D);
}

/* sum += Σ_n rows_n columns_nᵀ */
INLINE void add_outer(lane (*restrict sum)[D], const lane (*rows)[D], const lane (*columns)[D]) {
    FOR(r, D) {
        lane row[D];
        FOR(d, D) row[d] = sum[r][d];
        _Pragma("GCC unroll 1") FOR(n, N) FOR(d, D) row[d] += rows[n][r] * columns[n][d];
        FOR(d, D) sum[r][d] = row[d];
    }
}

/* Not inlined into the loops over capsules, where the compiler would spill a broadcast copy of the matrix. */
static __attribute__((noinline)) void transform(const float *matrix, const lane *restrict x, lane *restrict y) {
    apply(matrix, x, y, D, D);
}

static __attribute__((noinline)) void transform_back(const float *matrix, const lane *restrict y, lane *restrict x) {
    add_transposed(matrix, y, x, D, D);
}

static void attend(Attention *restrict a, const stored *capsules, const float *matrices, long block, long places) {
    load(a->u[0], capsules, block, places, N * D, N * D);
    FOR(i, N) PREFETCH(capsules, i), transform(matrices, a->u[i], a->key[i]);
    all_dots(a->c, a->key, a->u);
    long done = 0;
    for (; !SOFTMAX && done + TOGETHER <= N; done += TOGETHER) entmax15_rows(a->c[done], TOGETHER, N);
    for (; done < N; done++) SOFTMAX ? softmax(a->c[done], N, 0) : entmax15(a->c[done], N);
    mix(a->mixed, a->c[0], 1, N, a->u, 0);
    FOR(j, N) transform(matrices + D * D, a->mixed[j], a->s[j]);
}

int forward(const stored *capsules, const float *matrices, stored *output, long places, long threads) {
    int failed = 0;
    EACH_THREAD() {
        SCRATCH(Attention, a, 1);
        SHARE(block, block_count(places)) {
            attend(a, capsules, matrices, block, places);
            FOR(j, N) PREFETCH(output, j), squash(a->s[j], D);
            store(a->s[0], output, block, places, N * D, N * D);
        }
    }
    return failed;
}

int backward(const stored *capsules, const float *matrices, const stored *grad, stored *grad_capsules,
             float *grad_matrices_by_thread, long places, long threads) {
    int failed = 0;
    EACH_THREAD() {
        SCRATCH(Attention, a, 1);
        SCRATCH(Attention, g, 1);
        SCRATCH(lane, grad_matrices, 2, [D][D]);
        if (!failed) memset(grad_matrices, 0, 2 * sizeof *grad_matrices);
        SHARE(block, block_count(places)) {
            attend(a, capsules, matrices, block, places);
            load(g->s[0], grad, block, places, N * D, N * D);
            memset(g->mixed, 0, sizeof g->mixed);
            FOR(j, N) {
                PREFETCH(grad, j), PREFETCH(grad_capsules, j);
                squash_grad(a->s[j], g->s[j], D);
                transform_back(matrices + D * D, g->s[j], g->mixed[j]);
            }
            add_outer(grad_matrices[1], g->s, a->mixed);
            mix(g->u, a->c[0], N, 1, g->mixed, 0);
            all_dots(g->c, a->u, g->mixed);
            FOR(i, N) SOFTMAX ? softmax_grad(a->c[i], g->c[i], N) : entmax15_grad(a->c[i], g->c[i], N);
            mix(g->u, g->c[0], 1, N, a->key, 1);
            mix(g->key, g->c[0], N, 1, a->u, 0);
            FOR(i, N) transform_back(matrices, g->key[i], g->u[i]);
            add_outer(grad_matrices[0], g->key, a->u);
            store(g->u[0], grad_capsules, block, places, N * D, N * D);
        }
        float *own = grad_matrices_by_thread + omp_get_thread_num() * 2 * D * D;
        if (!failed) FOR(m, 2) FOR(r, D) FOR(d, D) own[(m * D + r) * D + d] = total(grad_matrices[m][r][d]);
    }
    return failed;
}
