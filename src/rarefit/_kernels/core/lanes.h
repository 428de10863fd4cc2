/* `vec` is one SIMD register of doubles, or a plain double where the compiler has no vector types.
   Arithmetic operators work on both. This file holds only what Cython has no syntax for. */
#ifndef RAREFIT_LANES_H
#define RAREFIT_LANES_H
#include <stdint.h>
#include <string.h>

#if !defined(RAREFIT_VECTORS)
#define LANES 1
#elif defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX2__)
#define LANES 4
#else
#define LANES 2
#endif

#if LANES > 1
#define VECTOR(n) __attribute__((vector_size(8 * (n)), aligned(8), may_alias))
typedef double vec VECTOR(LANES);
typedef uint64_t bits VECTOR(LANES);
#define less(a, b) ((bits)((a) < (b)))
#define prefetch(address) __builtin_prefetch(address)
#else
typedef double vec;
typedef uint64_t bits;
#define less(a, b) (0 - (bits)((a) < (b)))
#define prefetch(address) ((void)0)
#endif

static inline bits to_bits(vec x) { bits b; memcpy(&b, &x, sizeof b); return b; }
static inline vec from_bits(bits b) { vec x; memcpy(&x, &b, sizeof x); return x; }
static inline vec splat(double x) { vec zero = {0}; return x - zero; }
static inline vec load(const double *from) { return *(const vec *)from; }
/* For a value that several multiplications use: GCC would fold a load into each, and loads are the scarcer. */
static inline vec load_once(const double *from) {
    vec x = load(from);
#if LANES > 2
    __asm__("" : "+v"(x));
#endif
    return x;
}
static inline void store(double *to, vec x) { *(vec *)to = x; }

static inline vec where_less(vec a, vec b, vec yes, vec no) {
    bits mask = less(a, b);
    return from_bits((mask & to_bits(yes)) | (~mask & to_bits(no)));
}

static inline double total(vec x) {
#if LANES == 1
    return x;
#else
    typedef double pair VECTOR(2);
    typedef double quad VECTOR(4);
    union { vec whole; quad quads[2]; pair pairs[4]; } parts;
    parts.whole = x;
    if (LANES == 8) parts.quads[0] += parts.quads[1];
    if (LANES >= 4) parts.pairs[0] += parts.pairs[1];
    return parts.pairs[0][0] + parts.pairs[0][1];
#endif
}

static inline double largest(vec x) {
#if LANES == 1
    return x;
#else
    typedef double pair VECTOR(2);
    typedef double quad VECTOR(4);
    typedef uint64_t pair_bits VECTOR(2);
    typedef uint64_t quad_bits VECTOR(4);
    union { vec whole; quad quads[2]; pair pairs[4]; quad_bits quad_words[2]; pair_bits pair_words[4]; } parts;
    parts.whole = x;
    if (LANES == 8) {
        quad_bits second = (quad_bits)(parts.quads[0] < parts.quads[1]);
        parts.quad_words[0] = (second & parts.quad_words[1]) | (~second & parts.quad_words[0]);
    }
    if (LANES >= 4) {
        pair_bits second = (pair_bits)(parts.pairs[0] < parts.pairs[1]);
        parts.pair_words[0] = (second & parts.pair_words[1]) | (~second & parts.pair_words[0]);
    }
    return parts.pairs[0][0] < parts.pairs[0][1] ? parts.pairs[0][1] : parts.pairs[0][0];
#endif
}

/* x 2^k, where `rounded` is k + 1.5 2^52 and so holds k in its low bits. */
static inline vec times_power(vec x, vec rounded) { return from_bits(to_bits(x) + (to_bits(rounded) << 52)); }

/* Write x = fraction 2^power with the fraction in [sqrt(1/2), sqrt(2)). */
static inline vec split_power(vec x, vec *power) {
    bits shifted = to_bits(x) + (0x3ff0000000000000u - 0x3fe6a09e667f3bcdu);
    *power = from_bits((shifted >> 52) | 0x4330000000000000u) - (0x1p52 + 1023);
    return from_bits((shifted & 0x000fffffffffffffu) + 0x3fe6a09e667f3bcdu);
}
#endif
