#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define ROLLED
#include "ops.h"

#define BIT_CAST(name, From, To) \
    INLINE To name(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
BIT_CAST(from_bits64, u64, double)
BIT_CAST(to_bits64, double, u64)
BIT_CAST(from_bits32, u32, float)
BIT_CAST(to_bits32, float, u32)

/* The natural logarithm of a positive number, to an ulp or two. A loop that calls libm's `logf`
 * cannot be vectorized. */
INLINE float logarithm(float x) {
    int exponent = (int)(to_bits32(x) - to_bits32(0.70710678f)) >> 23;
    float mantissa = from_bits32(to_bits32(x) - ((u32)exponent << 23));
    float s = (mantissa - 1) / (mantissa + 1), ss = s * s;
    float series = 2 + ss * (2.0f / 3 + ss * (2.0f / 5 + ss * (2.0f / 7 + ss * (2.0f / 9))));
    return exponent * 0.69314718f + s * series;
}

/* Box and Muller's transform. The cosine is a polynomial, since libm's branches on a random angle
 * cost more than all the rest of an element. */
INLINE float standard_normal(float u, float v) {
    float x = 3.14159265f * (v - 0.5f), xx = x * x;
    float sine = x * (1 + xx * (-1.0f / 6 + xx * (1.0f / 120 + xx * (-1.0f / 5040 + xx * (1.0f / 362880)))));
    return sqrtf(-2 * logarithm(u)) * sine;
}

INLINE void write_each(const Write *op) {
    for (u64 slot = 0; slot < (u64)op->slots; slot++) {
        u64 key = slot_key(op, slot);
        for (u64 index = 0; index < op->to.count; index++) {
            write_element(op, nothing_known(), slot, key, index);
        }
    }
}

/* Restates as constants what the caller has tested, so that the compiler drops the branches of
 * `write_element` and vectorizes the loop. */
INLINE void write_contiguous(Write op, int source, int dtype) {
    op.source = source;
    op.to.dtype = op.from.dtype = dtype;
    op.to.rank = op.from.rank = 0;
    op.jitter = op.spike_share = 0;
    write_each(&op);
}

/* A race writes fresh inputs and guard bands before every block, which takes longer than the
 * kernels do, so those cases get loops of their own. `op` is a copy: it cannot alias the stores,
 * so its fields stay in registers. */
INLINE void write_any(const Write op) {
    int is_plain = op.to.rank == 0 && op.jitter == 0 && op.spike_share == 0;
    int to_floats = is_plain && op.to.dtype == FP32;
    int to_bytes = is_plain && op.to.dtype == U8;
    int from_bytes = op.from.rank == 0 && op.from.dtype == U8;
    if (to_floats && op.source == NORMAL) write_contiguous(op, NORMAL, FP32);
    else if (to_floats && op.source == UNIFORM) write_contiguous(op, UNIFORM, FP32);
    else if (to_bytes && op.source == POISON) write_contiguous(op, POISON, U8);
    else if (to_bytes && from_bytes && op.source == COPY_BITS) write_contiguous(op, COPY_BITS, U8);
    else write_each(&op);
}

#ifdef __x86_64__
/* The generator multiplies 64-bit integers, which no older x86 does in vectors. */
__attribute__((target("avx512dq"))) static void write_with_avx512(const Write *op) {
    write_any(*op);
}
#endif

void hone_write(const Write *op) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512dq")) {
        write_with_avx512(op);
        return;
    }
#endif
    write_any(*op);
}

void hone_measure(const Measure *op, BlockDiff *blocks) {
    for (u64 first = 0; first < op->actual.count; first += op->span) {
        BlockDiff block = no_difference();
        u32 length = span_length(op, first);
        for (u32 at = 0; at < length; at++) measure_element(op, nothing_known(), first, at, &block);
        blocks[first / op->span] = block;
    }
}

void hone_summarise(const Summarise *op, Summary *summaries) {
    for (u64 slot = 0; slot < op->slots; slot++) {
        Summary summary = {0, 0, 0, 0};
        for (u64 sample = 0; sample < op->samples; sample++) summarise_sample(op, slot, sample, &summary);
        summaries[slot] = summary;
    }
}
