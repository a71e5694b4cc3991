/* A convolution of channels-last maps [batch][height][width][channels] with filters [out][in][tall][wide].
 *
 * All three passes are one matrix product, whose left side is read from padded copies of a few images. In bfloat16, a
 * word holds two channels, or for the filters' gradient two images. */
#include "products.h"

#define DEEPEST 128 /* positions in one product for the filters' gradient, so that its right side stays in cache */

typedef struct { void *values; long height, width, channels, is_float; } Map;
/* Of a map's padded copy: its size in positions, where the map starts in it, and the `stored` at each position. */
typedef struct { long height, width, top, left, depth; } Frame;
/* Along one axis: `count` outputs, `step` apart from `first`. They read windows of `taps`, `stride` apart from `start`,
 * with the filter's taps `tap_step` apart from `first_tap`. */
typedef struct { long count, first, step, start, stride, taps, first_tap, tap_step; } Axis;

INLINE long images_at_once(long positions) { return 2 * parts(64, positions); }

INLINE stored_lane read_map(Map map, long at, long left) {
    if (map.is_float) return narrow_lane(read_floats((float *)map.values + at, left));
    return read_stored((stored *)map.values + at, left);
}

INLINE void write_map(Map map, long at, long left, lane x) {
    if (map.is_float) write_floats((float *)map.values + at, left, x);
    else write_lane((stored *)map.values + at, left, x);
}

INLINE words join(stored_lane first, stored_lane second) {
    if (PAIR == 1) return (words)widen_lane(first);
    return (words)widen_lane(first) >> 16 | (words)widen_lane(second);
}

/* Words that each hold a number of one image, and the same of the next image if the batch has one. */
INLINE words read_across_images(Map map, long image, long batch, long at, long left) {
    const long size = map.height * map.width * map.channels;
    stored_lane second = {0};
    if (PAIR == 2 && image + 1 < batch) second = read_map(map, (image + 1) * size + at, left);
    return join(read_map(map, image * size + at, left), second);
}

/* A row ends in a spare word, since the last pair of a window may reach beyond it. */
INLINE long in_frame(Frame frame, long image, long y, long x) {
    return (image * frame.height + y) * (frame.width * frame.depth + PAIR) + x * frame.depth;
}

/* Where the windows of `images` start in their frames, and where a window's words lie from its start. */
static void list_offsets(long *windows, long *within, Frame frame, long images, Axis down, Axis across) {
    FOR(n, images) FOR(y, down.count) FOR(x, across.count)
        *windows++ = in_frame(frame, n, down.start + y * down.stride, across.start + x * across.stride);
    FOR(y, down.taps) FOR(k, parts(across.taps * frame.depth, PAIR)) *within++ = in_frame(frame, 0, y, 0) + k * PAIR;
}

/* The filters as the right side, [panels][words of a window][lanes]. `steps` lead through them along the outputs, the
 * inputs and their rows. */
static void pack(words *to, const float *filters, const long steps[3], long outputs, long inputs, Axis down,
                 Axis across) {
    const long lanes = block_count(outputs), panel = panel_width(lanes), row = parts(across.taps * inputs, PAIR);
    FOR(v, lanes) FOR(y, down.taps) {
        const long width = WIDTH(v), present = rows_in(v, outputs);
        words *target = to + IN_PANELS(y * row, v, down.taps * row);
        const float *from = filters + v * LANES * steps[0] + (down.first_tap + y * down.tap_step) * steps[2];
        for (long k = 0, x = 0, c = 0; k < row; k++) {
            lane pair[2] = {0};
            UNROLLED(half, PAIR) if (x < across.taps) {
                const float *tap = from + across.first_tap + x * across.tap_step + c * steps[1];
                UNROLLED(l, LANES) pair[half][l] = tap[least(l, present - 1) * steps[0]];
                if (++c == inputs) c = 0, x++;
            }
            target[k * width] = join(narrow_lane(pair[0]), narrow_lane(pair[1]));
        }
    }
}

/* The forward pass, or for the positions that one phase of the stride reaches, the backward one. */
static int correlate(Map in, Frame frame, const float *filters, const long steps[3], const float *bias, Map out,
                     Axis down, Axis across, long batch, long threads) {
    const long lanes = block_count(out.channels), wide = panel_width(lanes), positions = down.count * across.count;
    if (!positions) return 0;
    const long group = images_at_once(positions), depth = down.taps * parts(across.taps * in.channels, PAIR);
    int failed = 0;
    SCRATCH(long, windows, group * positions);
    SCRATCH(long, within, depth + 1);
    SCRATCH(words, right, depth * lanes + 1);
    SCRATCH(float, start, lanes * LANES);
    if (failed) return failed;
    list_offsets(windows, within, frame, group, down, across);
    pack(right, filters, steps, out.channels, in.channels, down, across);
    FOR(c, lanes * LANES) start[c] = bias && c < out.channels ? bias[c] : 0;
    EACH_THREAD() {
        SCRATCH(stored, padded, in_frame(frame, group, 0, 0));
        SCRATCH(lane, sums, 24, [lanes]);
        if (!failed) memset(padded, 0, in_frame(frame, group, 0, 0) * sizeof *padded);
        SHARE(part, parts(batch, group)) {
            const long images = least(group, batch - part * group);
            FOR(n, images) FOR(y, in.height) {
                stored *to = padded + in_frame(frame, n, frame.top + y, frame.left);
                const long row = in.width * in.channels, at = ((part * group + n) * in.height + y) * row;
                for (long k = 0; k < row; k += LANES) write_stored(to + k, row - k, read_map(in, at + k, row - k));
            }
            for (long top = 0, n = part * group, y = 0, x = 0; top < images * positions; top += 24) {
                const long count = least(24, images * positions - top);
                for (long v = 0; v < lanes; v += wide)
                    multiply(least(wide, lanes - v), sums[0] + v, lanes, (lane *)start + v, padded, windows + top, count,
                             within, depth, right + v * depth);
                FOR(r, count) {
                    const long row = n * out.height + down.first + y * down.step;
                    const long at = (row * out.width + across.first + x * across.step) * out.channels;
                    FOR(v, lanes) write_map(out, at + v * LANES, out.channels - v * LANES, sums[r][v]);
                    if (++x == across.count && (x = 0, ++y == down.count)) y = 0, n++;
                }
            }
        }
    }
    return failed;
}

#define SIZES                                                                                                        \
    long batch, long height, long width, long inputs, long outputs, long tall, long wide, long stride, long pad_down, \
        long pad_across, long x_is_float, long threads
#define OUTPUT_AXIS(size, taps, pad) ((Axis){((size) + 2 * (pad) - (taps)) / stride + 1, 0, 1, 0, stride, taps, 0, 1})
#define DOWN OUTPUT_AXIS(height, tall, pad_down)
#define ACROSS OUTPUT_AXIS(width, wide, pad_across)
#define INPUT_MAP(values) ((Map){values, height, width, inputs, x_is_float})
#define OUTPUT_MAP(values) ((Map){values, DOWN.count, ACROSS.count, outputs, 0})
#define INPUT_FRAME(depth) ((Frame){height + 2 * pad_down, width + 2 * pad_across, pad_down, pad_across, depth})

int forward(void *x, const float *filters, const float *bias, stored *out, SIZES) {
    const long steps[3] = {inputs * tall * wide, tall * wide, wide};
    return correlate(INPUT_MAP(x), INPUT_FRAME(inputs), filters, steps, bias, OUTPUT_MAP(out), DOWN, ACROSS,
                     batch, threads);
}

/* Input `first` and each stride-th after it were read by the same taps, which now run backwards over the gradient. */
static Axis input_axis(long first, long size, long taps, long stride, long pad, long border) {
    const long phase = (first + pad) % stride, own = phase < taps ? parts(taps - phase, stride) : 0;
    const long start = own ? border + (first + pad) / stride - (own - 1) : 0;
    return (Axis){parts(size - first, stride), first, stride, start, own > 0, own, phase + (own - 1) * stride, -stride};
}

int backward(stored *grad, const float *filters, void *grad_x, SIZES) {
    const long steps[3] = {tall * wide, inputs * tall * wide, wide};
    const long top = (tall - 1) / stride, left = (wide - 1) / stride;
    const long rows = parts(height + 2 * pad_down, stride), columns = parts(width + 2 * pad_across, stride);
    const Frame frame = {top + rows, left + columns, top, left, outputs};
    int failed = 0;
    FOR(y, least(stride, height)) FOR(x, least(stride, width))
        failed |= correlate(OUTPUT_MAP(grad), frame, filters, steps, NULL, INPUT_MAP(grad_x),
                            input_axis(y, height, tall, stride, pad_down, top),
                            input_axis(x, width, wide, stride, pad_across, left), batch, threads);
    return failed;
}

int filter_gradient(void *x, stored *grad, float *grad_filters, float *grad_bias, SIZES) {
    const Map in = INPUT_MAP(x), given = OUTPUT_MAP(grad);
    const Frame frame = INPUT_FRAME(inputs * PAIR);
    const long lanes = block_count(outputs), panel = panel_width(lanes), positions = given.height * given.width;
    const long group = images_at_once(positions), taps = tall * wide, terms = taps * inputs;
    int failed = 0;
    SCRATCH(long, windows, group * positions);
    SCRATCH(long, within, terms);
    SCRATCH(lane, by_thread, threads, [terms + 1][lanes]); /* the last row is the bias's */
    if (failed) return failed;
    list_offsets(windows, within, frame, group, DOWN, ACROSS);
    memset(by_thread, 0, threads * sizeof *by_thread);
    EACH_THREAD() {
        SCRATCH(stored, padded, in_frame(frame, group, 0, 0));
        SCRATCH(words, right, DEEPEST * panel);
        if (!failed) memset(padded, 0, in_frame(frame, group, 0, 0) * sizeof *padded);
        lane(*sums)[lanes] = by_thread[omp_get_thread_num()];
        SHARE(part, parts(batch, group * PAIR)) {
            const long first = part * group * PAIR, frames = least(group, parts(batch - first, PAIR));
            FOR(n, frames) FOR(y, height) {
                word *to = (word *)(padded + in_frame(frame, n, frame.top + y, frame.left));
                for (long k = 0, row = width * inputs; k < row; k += LANES) {
                    words both = read_across_images(in, first + n * PAIR, batch, y * row + k, row - k);
                    write_floats(to + k, row - k, (lane)both);
                }
            }
            const long all = frames * positions, deep = parts(all, parts(all, DEEPEST));
            for (long top = 0; top < all; top += deep) for (long v = 0; v < lanes; v += panel) {
                const long depth = least(deep, all - top), across = least(panel, lanes - v);
                FOR(w, across) {
                    const long channel = (v + w) * LANES, left = outputs - channel;
                    lane total = ZERO;
                    for (long k = 0, n = top / positions, at = top % positions; k < depth; k++) {
                        words both = read_across_images(given, first + n * PAIR, batch, at * outputs + channel, left);
                        right[k * across + w] = both;
                        if (PAIR == 1) total += (lane)both;
                        else total += (lane)(both << 16) + (lane)(both & ~0xFFFFu);
                        if (++at == positions) at = 0, n++;
                    }
                    sums[terms][v + w] += total;
                }
                multiply(across, sums[0] + v, lanes, NULL, padded, within, terms, windows + top, depth, right);
            }
        }
    }
    add_up_threads((lane *)by_thread, threads, (terms + 1) * lanes);
    const float(*found)[lanes * LANES] = (void *)by_thread;
    FOR(v, lanes) FOR(c, inputs) FOR(t, taps) FOR(l, rows_in(v, outputs))
        grad_filters[((v * LANES + l) * inputs + c) * taps + t] = found[t * inputs + c][v * LANES + l];
    memcpy(grad_bias, found[terms], outputs * sizeof *grad_bias);
    return failed;
}
