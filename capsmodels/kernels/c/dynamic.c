/* Dynamic routing from children [batch][count][D] through weights [parents][count][E][D].
 *
 * The logit of iteration t is vote · (v_0 + … + v_(t-1)), so that sum of earlier parents is all that one iteration
 * hands to the next. Index i is a child, j a parent and t an iteration. Saved for each block of images:
 *   sums      [iterations][parents][E]           s_j, before the squash
 *   earlier   [iterations][parents][E]           the sum of earlier parents
 *   couplings [iterations - 1][count][parents]   those of iteration 0 are uniform
 *
 * If ATTENDS, iteration 0 gives the queries, Σ votes / √E, in place of squashed parents. If SPARSE, 1.5-entmax
 * replaces the softmax. */
#include "activations.h"

#define STATE(array, t) ((lane(*)[E])array + (block * iterations + (t)) * parents)
#define PAIRS(array, t, i) (array + ((block * (iterations - 1) + (t) - 1) * count + (i)) * parents)
#define MATRIX(array, j, i) (array + ((j) * count + (i)) * E * D)
#define TO_QUERY (parents / __builtin_sqrtf(E))
#define EIGHTS ((D + 7) / 8)

_Static_assert(D <= 64 && E <= 64, "a few capsules are on the stack");

INLINE void cast_votes(lane (*restrict votes)[E], const float *children, const float *weights, long block, long batch,
                       long i, long count, long parents) {
    lane u[D];
    load(u, children + i * D, block, batch, count * D, D);
    FOR(j, parents) {
        FOR(line, E * D / 16) __builtin_prefetch(MATRIX(weights, j, i + 1) + 16 * line);
        apply(MATRIX(weights, j, i), u, votes[j], E, D);
    }
}

int forward(const float *children, const float *weights, const float *bias, lane *sums, lane *earlier, lane *couplings,
            float *output, long batch, long count, long parents, long iterations, long leaky, long threads) {
    int failed = 0;
    EACH_THREAD() {
        SCRATCH(lane, votes, parents, [E]);
        SCRATCH(lane, s, parents, [E]);
        SCRATCH(lane, agreed, parents, [E]);
        SCRATCH(lane, c, parents);
        SHARE(block, block_count(batch)) {
            memset(agreed, 0, parents * sizeof *agreed);
            FOR(t, iterations) {
                memcpy(STATE(earlier, t), agreed, parents * sizeof *agreed);
                FOR(j, parents) FOR(e, E) s[j][e] = ZERO + (bias ? bias[j * E + e] : 0.0f);
                FOR(i, count) {
                    cast_votes(votes, children, weights, block, batch, i, count, parents);
                    if (t == 0) {
                        FOR(j, parents) FOR(e, E) s[j][e] += votes[j][e] * (1.0f / (parents + leaky));
                        continue;
                    }
                    FOR(j, parents) c[j] = dot(votes[j], agreed[j], E);
                    SPARSE ? entmax15(c, parents) : softmax(c, parents, leaky);
                    FOR(j, parents) FOR(e, E) s[j][e] += c[j] * votes[j][e];
                    memcpy(PAIRS(couplings, t, i), c, parents * sizeof *c);
                }
                memcpy(STATE(sums, t), s, parents * sizeof *s);
                FOR(j, parents) {
                    if (ATTENDS && t == 0) FOR(e, E) s[j][e] *= TO_QUERY;
                    else squash(s[j], E);
                    FOR(e, E) agreed[j][e] += s[j][e];
                }
            }
            store(s[0], output, block, batch, parents * E, parents * E);
        }
    }
    return failed;
}

int backward(const float *children, const float *weights, const lane *sums, const lane *earlier,
             const lane *couplings, const float *grad, lane *grad_sums, lane *grad_logits, float *grad_children,
             float *grad_weights, long batch, long count, long parents, long iterations, long leaky, long threads) {
    int failed = 0;
    /* Back through the iterations, each block of images alone. */
    EACH_THREAD() {
        SCRATCH(lane, votes, parents, [E]);
        SCRATCH(lane, grad_s, parents, [E]);
        SCRATCH(lane, grad_agreed, parents, [E]);
        SCRATCH(lane, c, parents);
        SCRATCH(lane, g, parents);
        SHARE(block, block_count(batch)) {
            memset(grad_agreed, 0, parents * sizeof *grad_agreed);
            load(grad_s[0], grad, block, batch, parents * E, parents * E);
            for (long t = iterations - 1; t >= 0; t--) {
                FOR(j, parents) {
                    if (ATTENDS && t == 0) FOR(e, E) grad_s[j][e] *= TO_QUERY;
                    else squash_grad(STATE(sums, t)[j], grad_s[j], E);
                }
                memcpy(STATE(grad_sums, t), grad_s, parents * sizeof *grad_s);
                if (t == 0) break;
                FOR(i, count) {
                    cast_votes(votes, children, weights, block, batch, i, count, parents);
                    FOR(j, parents) g[j] = dot(votes[j], grad_s[j], E);
                    memcpy(c, PAIRS(couplings, t, i), parents * sizeof *c);
                    SPARSE ? entmax15_grad(c, g, parents) : softmax_grad(c, g, parents);
                    FOR(j, parents) FOR(e, E) grad_agreed[j][e] += g[j] * votes[j][e];
                    memcpy(PAIRS(grad_logits, t, i), g, parents * sizeof *g);
                }
                memcpy(grad_s, grad_agreed, parents * sizeof *grad_s);
            }
        }
    }
    if (failed) return failed;
    /* Back through the votes, each child alone, so that no two threads add to one weight. */
    EACH_THREAD() {
        SCRATCH(eight, grad_matrix, parents, [E][EIGHTS]); /* these vectors run along D */
        SHARE(i, count) {
            memset(grad_matrix, 0, parents * sizeof *grad_matrix);
            FOR(block, block_count(batch)) {
                lane grad_u[D] = {0};
                eight u_rows[LANES][EIGHTS] = {0};
                FOR(l, rows_in(block, batch))
                    memcpy(u_rows[l], children + ((block * LANES + l) * count + i) * D, 4 * D);
                FOR(j, parents) {
                    lane grad_vote[E];
                    FOR(e, E) grad_vote[e] = STATE(grad_sums, 0)[j][e] * (1.0f / (parents + leaky));
                    for (long t = 1; t < iterations; t++) {
                        lane c = PAIRS(couplings, t, i)[j], g = PAIRS(grad_logits, t, i)[j];
                        FOR(e, E) grad_vote[e] += c * STATE(grad_sums, t)[j][e] + g * STATE(earlier, t)[j][e];
                    }
                    add_transposed(MATRIX(weights, j, i), grad_vote, grad_u, E, D);
                    if (!grad_weights) continue;
                    const float *by_image = (const float *)grad_vote;
                    __asm__("" : "+r"(by_image) : : "memory"); /* broadcasts from memory are cheaper than shuffles */
                    FOR(e, E) FOR(k, EIGHTS) {
                        eight sum = grad_matrix[j][e][k];
                        FOR(l, LANES) sum += by_image[e * LANES + l] * u_rows[l][k];
                        grad_matrix[j][e][k] = sum;
                    }
                }
                store(grad_u, grad_children + i * D, block, batch, count * D, D);
            }
            if (grad_weights)
                FOR(j, parents) FOR(e, E) memcpy(MATRIX(grad_weights, j, i) + e * D, grad_matrix[j][e], 4 * D);
        }
    }
    return failed;
}
