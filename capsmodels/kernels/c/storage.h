/* A lane, and how its numbers are stored in a tensor: as floats, or if BFLOAT16 as their upper halves. */
#include <string.h>
#if defined(__AVX__)
#include <immintrin.h>
#endif

typedef float lane __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define INLINE static inline __attribute__((always_inline))

#if BFLOAT16
typedef unsigned short stored;
typedef stored stored_lane __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
typedef unsigned lane_bits __attribute__((vector_size(4 * LANES)));

#define ROUNDED(bits) ((bits) + 0x7FFF + ((bits) >> 16 & 1)) /* to the nearest, and ties to even */

INLINE float widen(stored x) { return (union { unsigned bits; float value; }){(unsigned)x << 16}.value; }

INLINE stored narrow(float x) {
    unsigned bits = (union { float value; unsigned bits; }){x}.bits;
    return (x != x ? ~0u : ROUNDED(bits)) >> 16;
}

#if LANES == 16 && defined(__AVX512BF16__)
INLINE lane widen_lane(stored_lane x) { return (lane)_mm512_slli_epi32(_mm512_cvtepu16_epi32((__m256i)x), 16); }
INLINE stored_lane narrow_lane(lane x) { return (stored_lane)_mm512_cvtneps_pbh((__m512)x); }
#else
INLINE lane widen_lane(stored_lane x) { return (lane)(__builtin_convertvector(x, lane_bits) << 16); }

INLINE stored_lane narrow_lane(lane x) {
    return __builtin_convertvector((ROUNDED((lane_bits)x) | (lane_bits)(x != x)) >> 16, stored_lane);
}
#endif
#else
typedef float stored;
typedef lane stored_lane;

INLINE float widen(stored x) { return x; }
INLINE stored narrow(float x) { return x; }
INLINE lane widen_lane(lane x) { return x; }
INLINE lane narrow_lane(lane x) { return x; }
#endif

/* A lane of floats or of stored numbers, cut short where fewer are `left` in its row. The sanitiser sees no masks. */
#if LANES == 16 && !defined(__SANITIZE_ADDRESS__)
#define MASKS 1
#endif
#define FIRST(left) (__mmask16)((1 << (left)) - 1)

INLINE lane read_floats(const void *from, long left) {
    if (left >= LANES) return *(const lane *)from;
#if MASKS
    return (lane)_mm512_maskz_loadu_ps(FIRST(left), from);
#else
    lane x = {0};
    return memcpy(&x, from, 4 * left), x;
#endif
}

INLINE void write_floats(void *to, long left, lane x) {
    if (left >= LANES) *(lane *)to = x;
#if MASKS
    else _mm512_mask_storeu_ps(to, FIRST(left), (__m512)x);
#else
    else memcpy(to, &x, 4 * left);
#endif
}

#if BFLOAT16
INLINE stored_lane read_stored(const stored *from, long left) {
    if (left >= LANES) return *(const stored_lane *)from;
#if MASKS
    return (stored_lane)_mm256_maskz_loadu_epi16(FIRST(left), from);
#else
    stored_lane x = {0};
    return memcpy(&x, from, 2 * left), x;
#endif
}

INLINE void write_stored(stored *to, long left, stored_lane x) {
    if (left >= LANES) *(stored_lane *)to = x;
#if MASKS
    else _mm256_mask_storeu_epi16(to, FIRST(left), (__m256i)x);
#else
    else memcpy(to, &x, 2 * left);
#endif
}
#else
#define read_stored read_floats
#define write_stored write_floats
#endif

INLINE lane read_lane(const stored *from, long left) { return widen_lane(read_stored(from, left)); }
INLINE void write_lane(stored *to, long left, lane x) { write_stored(to, left, narrow_lane(x)); }

/* Eight numbers for each eight lanes, the second eight `gap` numbers on. */
#if LANES == 8
INLINE lane gather(const stored *from, long gap) { return widen_lane(*(const stored_lane *)from); }
INLINE void scatter(lane x, stored *to, long gap) { *(stored_lane *)to = narrow_lane(x); }
#elif BFLOAT16
INLINE lane gather(const stored *from, long gap) {
    return (lane)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu2_m128i((void *)(from + gap), (void *)from)), 16);
}

INLINE void scatter(lane x, stored *to, long gap) {
    _mm256_storeu2_m128i((void *)(to + gap), (void *)to, (__m256i)narrow_lane(x));
}
#else
INLINE lane gather(const float *from, long gap) {
    return (lane)_mm512_insertf32x8(_mm512_castps256_ps512(_mm256_loadu_ps(from)), _mm256_loadu_ps(from + gap), 1);
}

INLINE void scatter(lane x, float *to, long gap) {
    _mm256_storeu_ps(to, _mm512_castps512_ps256((__m512)x));
    _mm256_storeu_ps(to + gap, _mm512_extractf32x8_ps((__m512)x, 1));
}
#endif
