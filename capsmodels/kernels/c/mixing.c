/* out[a][b][p][:] = Σ_k matrix[p][k] in[a][b][k][:], or += if `add`, for a small sparse matrix and long rows.
 * A BLAS product of this shape spends its time packing and clearing memory. */
#include "lanes.h"

#define SPAN (64 / LANES) /* lanes of a row that are summed in registers at once */
#define WIDTH (SPAN * LANES)

int mix(const float *matrix, const float *in, float *out, long outer, long inner, long outputs, long inputs,
        long length, long in_outer, long in_inner, long in_row, long out_outer, long out_inner, long out_row,
        long add, long threads) {
    int failed = 0;
    SCRATCH(int, terms, outputs, [inputs]);
    SCRATCH(int, term_count, outputs);
    SCRATCH(int, used, inputs);
    if (failed) return failed;
    memset(term_count, 0, outputs * sizeof *term_count);
    memset(used, 0, inputs * sizeof *used);
    FOR(p, outputs) FOR(k, inputs) if (matrix[p * inputs + k] != 0) terms[p][term_count[p]++] = k, used[k] = 1;

    EACH_THREAD() {
        SCRATCH(lane, near, inputs, [SPAN]);
#pragma omp for collapse(3) schedule(static) nowait
        FOR(a, outer) FOR(b, inner) FOR(piece, parts(length, WIDTH)) if (!failed) {
            long start = piece * WIDTH, width = least(length - start, WIDTH);
            const float *from = in + a * in_outer + b * in_inner + start;
            float *to = out + a * out_outer + b * out_inner + start;
            if (width < WIDTH) {
                FOR(p, outputs) FOR(n, width) {
                    float sum = add ? to[p * out_row + n] : 0;
                    FOR(t, term_count[p]) sum += matrix[p * inputs + terms[p][t]] * from[terms[p][t] * in_row + n];
                    to[p * out_row + n] = sum;
                }
                continue;
            }
            /* The processor follows too few rows at once, so the next piece of each is fetched now. */
            const int ends = start + 2 * WIDTH > length;
            const long ahead_in = ends ? in_inner - start : WIDTH, ahead_out = ends ? out_inner - start : WIDTH;
            /* A copy, because rows a power of two apart evict each other from the cache. */
            FOR(k, inputs) if (used[k]) {
                FOR(line, WIDTH / 16) __builtin_prefetch(from + k * in_row + ahead_in + 16 * line, 0, 2);
                FOR(s, SPAN) near[k][s] = ((const lane *)(from + k * in_row))[s];
            }
            FOR(p, outputs) {
                if (add && !term_count[p]) continue;
                lane sum[SPAN], *target = (lane *)(to + p * out_row);
                FOR(line, WIDTH / 16) __builtin_prefetch((float *)target + ahead_out + 16 * line, 1, 2);
                FOR(s, SPAN) sum[s] = add ? target[s] : ZERO;
                FOR(t, term_count[p]) FOR(s, SPAN) sum[s] += matrix[p * inputs + terms[p][t]] * near[terms[p][t]][s];
                FOR(s, SPAN) target[s] = sum[s];
            }
        }
    }
    return failed;
}
