/* A padded 3×3 convolution of float32 maps [batch][height][width][channels] with filters [out][in][3][3], by Winograd's
 * F(4×4, 3×3): a tile of 4×4 outputs takes 36 products for each pair of channels, where the direct one takes 144.
 *
 * Along each axis, polynomials are evaluated at 0, ±A, ±B and ∞. These points round less than ±1 and ±2. */
#include "products.h"

#define A 0.625f
#define B 1.5f
#define POINTS 36
#define TILES 24 /* in one product, so that they stay in cache */

typedef struct { float *values; long height, width, channels; } Map;
/* The tiles at each point, for a lane or a panel of channels. A spare lane puts the points in different cache sets. */
typedef lane Lanes[POINTS][TILES + 1];
typedef lane Panel[POINTS][TILES * MOST_LANES + 1];

/* A polynomial of four terms at the six points. */
INLINE void evaluate(const lane *x, lane *y) {
    const lane even_a = x[0] + A * A * x[2], odd_a = x[1] + A * A * x[3];
    const lane even_b = x[0] + B * B * x[2], odd_b = x[1] + B * B * x[3];
    y[0] = x[0], y[5] = x[3];
    y[1] = even_a + A * odd_a, y[2] = even_a - A * odd_a;
    y[3] = even_b + B * odd_b, y[4] = even_b - B * odd_b;
}

/* The transpose of `evaluate`. */
INLINE void collect(const lane *x, lane *y) {
    const lane even_a = x[1] + x[2], odd_a = x[1] - x[2], even_b = x[3] + x[4], odd_b = x[3] - x[4];
    y[0] = x[0] + even_a + even_b;
    y[1] = A * odd_a + B * odd_b;
    y[2] = A * A * even_a + B * B * even_b;
    y[3] = x[5] + A * A * A * odd_a + B * B * B * odd_b;
}

/* Six samples times the coefficients of each point's Lagrange polynomial. Its divisor goes with the filters. */
INLINE void weigh(const lane *x, lane *y) {
    const lane even_a = x[4] - B * B * x[2], odd_a = x[3] - B * B * x[1];
    const lane even_b = x[4] - A * A * x[2], odd_b = x[3] - A * A * x[1];
    y[0] = even_a - A * A * (x[2] - B * B * x[0]);
    y[5] = x[5] - B * B * x[3] - A * A * odd_a;
    y[1] = even_a + A * odd_a, y[2] = even_a - A * odd_a;
    y[3] = even_b + B * odd_b, y[4] = even_b - B * odd_b;
}

#define OVER_A (1 / (2 * A * A * (A * A - B * B)))
#define OVER_B (1 / (2 * B * B * (B * B - A * A)))
#define OVER_DIVISOR(point) ((const float[]){1 / (A * A * B * B), OVER_A, OVER_A, OVER_B, OVER_B, 1}[point])

/* The same two for a filter's three taps. */
INLINE void evaluate_taps(const lane *x, lane *y) {
    evaluate((lane[]){x[0], x[1], x[2], ZERO}, y);
    y[5] = x[2];
    UNROLLED(p, 6) y[p] *= OVER_DIVISOR(p);
}

INLINE void collect_taps(const lane *x, lane *y) {
    lane divided[6], terms[4];
    UNROLLED(p, 6) divided[p] = x[p] * OVER_DIVISOR(p);
    collect(divided, terms);
    y[0] = terms[0], y[1] = terms[1], y[2] = terms[2] + x[5];
}

/* Applies `transform` along both axes of a square of side `from`, which `read` gives at (i, j). For each (i, j) of the
 * result, of side `to`, it runs `write` on `value`. */
#define BOTH_AXES(transform, from, to, read, write)    \
    {                                                  \
        lane half[to][from], given[from], found[to];   \
        UNROLLED(i, from) {                            \
            UNROLLED(j, from) given[j] = read;         \
            transform(given, found);                   \
            UNROLLED(j, to) half[j][i] = found[j];     \
        }                                              \
        UNROLLED(j, to) {                              \
            transform(half[j], found);                 \
            UNROLLED(i, to) {                          \
                const lane value = found[i];           \
                write;                                 \
            }                                          \
        }                                              \
    }

INLINE long tiles_in(Map map) { return parts(map.height, 4) * parts(map.width, 4); }

/* The positions of a tile and a `border` around it. Those beyond the map get `outside`. */
INLINE void locate(float *(*places)[6], Map map, long tile, long border, float *outside) {
    const long image = tile / tiles_in(map), own = tile % tiles_in(map), across = parts(map.width, 4);
    FOR(i, 4 + 2 * border) FOR(j, 4 + 2 * border) {
        const unsigned long y = own / across * 4 + i - border, x = own % across * 4 + j - border;
        const long position = (image * map.height + y) * map.width + x;
        places[i][j] = y < map.height && x < map.width ? map.values + position * map.channels : outside;
    }
}

/* Whole lanes of channels apart from a short last one, so that the compiler drops the tests of `left` for them. */
#define EACH_LANE(channels, ...)                                                    \
    FOR(v, block_count(channels)) {                                                 \
        if ((v + 1) * LANES <= (channels)) { const long left = LANES; __VA_ARGS__ } \
        else { const long left = (channels) % LANES; __VA_ARGS__ }                  \
    }

static void transform_inputs(Lanes *restrict to, Map in, long first, long count, float *zeros) {
    FOR(t, count) {
        float *places[6][6];
        locate(places, in, first + t, 1, zeros);
        EACH_LANE(in.channels,
                  BOTH_AXES(weigh, 6, 6, read_floats(places[i][j] + v * LANES, left), to[v][6 * i + j][t] = value))
    }
}

/* Where each tile and each channel lies among the floats of `Lanes`. */
static void list_offsets(long *tiles, long *channels, long count) {
    FOR(t, TILES) tiles[t] = t * LANES;
    FOR(c, count) channels[c] = c / LANES * sizeof(Lanes) / sizeof(float) + c % LANES;
}

/* `steps` lead through the filters along the outputs, the inputs and the taps. */
static int correlate(Map in, const float *filters, const long steps[3], const float *bias, Map out, long batch,
                     long threads) {
    const long depth = in.channels, lanes = block_count(out.channels), panel = panel_width(lanes);
    const long tiles = batch * tiles_in(in);
    int failed = 0;
    SCRATCH(lane, right, POINTS, [depth * lanes + 1]);
    SCRATCH(float, zeros, (block_count(depth) + MOST_LANES) * LANES);
    SCRATCH(long, columns, depth);
    if (failed) return failed;
    long rows[TILES];
    list_offsets(rows, columns, depth);
    memset(zeros, 0, (block_count(depth) + MOST_LANES) * sizeof(lane));
    FOR(v, lanes) FOR(c, depth) {
        lane taps[9] = {0}, *to = right[0] + IN_PANELS(c, v, depth);
        FOR(l, rows_in(v, out.channels))
            UNROLLED(t, 9) taps[t][l] = filters[(v * LANES + l) * steps[0] + c * steps[1] + t * steps[2]];
        BOTH_AXES(evaluate_taps, 3, 6, taps[3 * i + j], to[(6 * i + j) * (depth * lanes + 1)] = value)
    }
    EACH_THREAD() {
        SCRATCH(Lanes, inputs, block_count(depth));
        SCRATCH(Panel, sums, parts(lanes, panel));
        SCRATCH(float, discarded, out.channels);
        SHARE(part, parts(tiles, TILES)) {
            const long count = least(TILES, tiles - part * TILES);
            transform_inputs(inputs, in, part * TILES, count, zeros);
            FOR(p, POINTS) for (long v = 0; v < lanes; v += panel)
                multiply(WIDTH(v), sums[v / panel][p], WIDTH(v), (lane *)zeros, (float *)inputs[0][p], rows, count,
                         columns, depth, (words *)right[p] + v * depth);
            FOR(t, count) {
                float *places[4][6];
                locate(places, out, part * TILES + t, 0, discarded);
                EACH_LANE(out.channels, const lane shift = bias ? read_floats(bias + v * LANES, left) : ZERO;
                          const long own = v / panel, at = IN_PANEL(t, v);
                          BOTH_AXES(collect, 6, 4, sums[own][6 * i + j][at],
                                    write_floats(places[i][j] + v * LANES, left, value + shift)))
            }
        }
    }
    return failed;
}

#define SIZES long batch, long height, long width, long inputs, long outputs, long threads
#define MAP(values, channels) ((Map){values, height, width, channels})

int forward(float *x, const float *filters, const float *bias, float *out, SIZES) {
    return correlate(MAP(x, inputs), filters, (long[]){9 * inputs, 9, 1}, bias, MAP(out, outputs), batch, threads);
}

/* The same, with the filters turned half round. */
int backward(float *grad, const float *filters, float *grad_x, SIZES) {
    const long steps[3] = {9, 9 * inputs, -1};
    return correlate(MAP(grad, outputs), filters + 8, steps, NULL, MAP(grad_x, inputs), batch, threads);
}

int filter_gradient(float *x, float *grad, float *grad_filters, float *grad_bias, SIZES) {
    const Map in = MAP(x, inputs), given = MAP(grad, outputs);
    const long lanes = block_count(outputs), panel = panel_width(lanes), tiles = batch * tiles_in(in);
    const long terms = POINTS * inputs;
    int failed = 0;
    SCRATCH(lane, by_thread, threads, [terms + 1][lanes]); /* the last row is the bias's */
    SCRATCH(float, zeros, inputs + outputs);
    SCRATCH(long, rows, inputs);
    if (failed) return failed;
    long columns[TILES];
    list_offsets(columns, rows, inputs);
    memset(zeros, 0, (inputs + outputs) * sizeof *zeros);
    memset(by_thread, 0, threads * sizeof *by_thread);
    EACH_THREAD() {
        SCRATCH(Lanes, weighed, block_count(inputs));
        SCRATCH(Panel, right, parts(lanes, panel));
        lane(*sums)[lanes] = by_thread[omp_get_thread_num()];
        SHARE(part, parts(tiles, TILES)) {
            const long count = least(TILES, tiles - part * TILES);
            transform_inputs(weighed, in, part * TILES, count, zeros);
            FOR(t, count) {
                float *places[4][6];
                locate(places, given, part * TILES + t, 0, zeros);
                EACH_LANE(outputs, const long own = v / panel, at = IN_PANEL(t, v); lane sum = ZERO;
                          UNROLLED(i, 4) UNROLLED(j, 4) sum += read_floats(places[i][j] + v * LANES, left);
                          sums[terms][v] += sum;
                          BOTH_AXES(evaluate, 4, 6, read_floats(places[i][j] + v * LANES, left),
                                    right[own][6 * i + j][at] = value))
            }
            FOR(p, POINTS) for (long v = 0; v < lanes; v += panel)
                multiply(WIDTH(v), sums[p * inputs] + v, lanes, NULL, (float *)weighed[0][p], rows, inputs, columns,
                         count, (words *)right[v / panel][p]);
        }
    }
    add_up_threads((lane *)by_thread, threads, (terms + 1) * lanes);
    FOR(c, inputs) FOR(v, lanes) {
        lane taps[9];
        BOTH_AXES(collect_taps, 6, 3, by_thread[0][(6 * i + j) * inputs + c][v], taps[3 * i + j] = value)
        FOR(l, rows_in(v, outputs)) UNROLLED(t, 9) grad_filters[((v * LANES + l) * inputs + c) * 9 + t] = taps[t][l];
    }
    memcpy(grad_bias, by_thread[0][terms], outputs * sizeof *grad_bias);
    return failed;
}
