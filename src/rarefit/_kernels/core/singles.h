/* `fvec` is one SIMD register of floats, as `vec` in lanes.h is of doubles. */
#ifndef RAREFIT_SINGLES_H
#define RAREFIT_SINGLES_H
#include "lanes.h"

#if LANES > 1
#define SINGLES (2 * LANES)
typedef float fvec __attribute__((vector_size(8 * LANES), aligned(4), may_alias));
typedef uint32_t fbits __attribute__((vector_size(8 * LANES), aligned(4), may_alias));
#define fless(a, b) ((fbits)((a) < (b)))
#else
#define SINGLES 1
typedef float fvec;
typedef uint32_t fbits;
#define fless(a, b) (0 - (fbits)((a) < (b)))
#endif

static inline fbits to_fbits(fvec x) { fbits b; memcpy(&b, &x, sizeof b); return b; }
static inline fvec from_fbits(fbits b) { fvec x; memcpy(&x, &b, sizeof x); return x; }
static inline fvec same(float x) { fvec zero = {0}; return x - zero; }

static inline fvec fwhere_less(fvec a, fvec b, fvec yes, fvec no) {
    fbits mask = fless(a, b);
    return from_fbits((mask & to_fbits(yes)) | (~mask & to_fbits(no)));
}

/* 2^k, where `rounded` is k + 1.5 2^23 and so holds k in its low bits. */
static inline fvec fpower(fvec rounded) { return from_fbits((to_fbits(rounded) << 23) + 0x3f800000u); }

/* Write x = fraction 2^power with the fraction in [sqrt(1/2), sqrt(2)). */
static inline fvec fsplit_power(fvec x, fvec *power) {
    fbits shifted = to_fbits(x) + (0x3f800000u - 0x3f3504f3u);
    *power = from_fbits((shifted >> 23) | 0x4b000000u) - (8388608.0f + 127);
    return from_fbits((shifted & 0x007fffffu) + 0x3f3504f3u);
}
#endif
