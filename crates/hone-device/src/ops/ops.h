/* The judge server's three operations on tensors, an element at a time: write, measure, summarise.
 *
 * This is compiled for the CPU (cpu.c) and for the GPU (cuda.cu), so that tests without a GPU
 * exercise the same code that makes inputs and compares outputs on one. The includer defines INLINE
 * and the bit casts. The structs are mirrored in ffi.rs and view.rs. */

typedef unsigned long long u64;
typedef long long i64;
typedef unsigned int u32;
typedef unsigned short u16;
typedef unsigned char u8;

enum { FP64, FP32, FP16, BF16, FP8_E4M3, FP8_E5M2, I64, I32, I16, I8, U64, U32, U16, U8, BOOL };
enum {
    CONSTANT,
    NORMAL,
    UNIFORM,
    INTEGERS,
    CONVERT,
    COPY_BITS,
    POISON,
    ADD_DIFFERENCE,
    KEEP_LARGER
};
enum {
    VALUES,
    BITS,
    FROM_ZERO,
    HALF_ULPS,
    FROM_GUARD,
    FROM_POISON,
    ANY_OF,
    BEYOND_ROUNDING,
    STEPS
};
enum { BLOCK = 1024, MAX_RANK = 8 };

typedef struct {
    u64 base, slot_bytes, count;
    int dtype, rank; /* Rank 0 means `count` contiguous elements. */
    u64 shape[MAX_RANK], strides[MAX_RANK];
} View;

typedef struct {
    View to, from, base;
    int source, slots, by_value;
    u64 seed, stream;
    double a, b, scale, shift, jitter, spike, spike_share;
} Write;

typedef struct {
    View actual, expected, slack; /* An empty `slack` means no slack. */
    double slack_factor, slack_threshold;
    int mode, rounded_to, alternatives;
} Measure;

typedef struct {
    View view;
    u64 slots, samples, seed; /* With as many samples as elements, each is taken once. */
} Summarise;

typedef struct {
    double projection, sum_of_squares;
    u64 fingerprint, not_finite;
} Summary;

typedef struct {
    double sum, sum_outwards, sum_of_squares, largest;
    u32 largest_at, mismatches, first_mismatch, unwritten;
} BlockDiff;

INLINE double from_bits64(u64 bits);
INLINE u64 to_bits64(double value);
INLINE float from_bits32(u32 bits);
INLINE u32 to_bits32(float value);
INLINE float standard_normal(float u, float v);

INLINE int is_float(int dtype) { return dtype <= FP8_E5M2; }
INLINE int exponent_bits(int dtype) {
    return dtype == FP64 ? 11 : dtype == FP32 || dtype == BF16 ? 8 : dtype == FP8_E4M3 ? 4 : 5;
}
INLINE int mantissa_bits(int dtype) {
    return dtype == FP64       ? 52
           : dtype == FP32     ? 23
           : dtype == FP16     ? 10
           : dtype == BF16     ? 7
           : dtype == FP8_E4M3 ? 3
                               : 2;
}
INLINE int exponent_bias(int dtype) { return (1 << (exponent_bits(dtype) - 1)) - 1; }
INLINE int width(int dtype) {
    if (dtype == FP64 || dtype == I64 || dtype == U64) return 8;
    if (dtype == FP32 || dtype == I32 || dtype == U32) return 4;
    return dtype == FP16 || dtype == BF16 || dtype == I16 || dtype == U16 ? 2 : 1;
}

INLINE double power_of_two(int exponent) {
    return exponent < -1022 ? 0.0 : from_bits64((u64)(exponent + 1023) << 52);
}
INLINE int is_finite(double x) { return (to_bits64(x) >> 52 & 0x7ff) != 0x7ff; }

/* The exponent that x has in dtype, where subnormals share the lowest. */
INLINE int exponent_in(double x, int dtype) {
    int exponent = (int)(to_bits64(x) >> 52 & 0x7ff) - 1023, lowest = 1 - exponent_bias(dtype);
    return exponent < lowest ? lowest : exponent;
}

INLINE double half_ulp(double x, int dtype) {
    return power_of_two(exponent_in(x, dtype) - mantissa_bits(dtype) - 1);
}

/* All ones is a NaN in every float type, and one that arithmetic does not produce from numbers. */
INLINE u64 poison(int dtype) {
    return (is_float(dtype) ? ~0ull : 0xa5a5a5a5a5a5a5a5ull) >> (64 - 8 * width(dtype));
}

/* Rounds to nearest even, once. E4M3 has no infinity: it overflows to NaN. */
INLINE u32 encode_narrow(double x, int dtype) {
    int mantissa = mantissa_bits(dtype), magnitude_bits = exponent_bits(dtype) + mantissa;
    u32 sign = (u32)(to_bits64(x) >> 63) << magnitude_bits, nan = (1u << magnitude_bits) - 1;
    u32 overflow = dtype == FP8_E4M3 ? nan : nan >> mantissa << mantissa;
    if (x != x) return nan;
    int exponent = exponent_in(x, dtype), bias = exponent_bias(dtype);
    if (exponent > bias + 1) return sign | overflow;
    u32 steps = (u32)rint(fabs(x) * power_of_two(mantissa - exponent));
    u32 code = ((u32)(exponent + bias - 1) << mantissa) + steps;
    return sign | (code < overflow ? code : overflow);
}

INLINE double decode_narrow(u32 code, int dtype) {
    int mantissa = mantissa_bits(dtype), magnitude_bits = exponent_bits(dtype) + mantissa;
    u32 nan = (1u << magnitude_bits) - 1, magnitude = code & nan,
        infinity = nan >> mantissa << mantissa;
    double sign = code >> magnitude_bits ? -1.0 : 1.0;
    if (dtype == FP8_E4M3 ? magnitude == nan : magnitude > infinity)
        return from_bits64(0x7ff8ull << 48);
    if (dtype != FP8_E4M3 && magnitude == infinity) return sign * from_bits64(0x7ffull << 52);
    int field = (int)(magnitude >> mantissa);
    u32 steps = (magnitude & ((1u << mantissa) - 1)) | (field ? 1u << mantissa : 0);
    return sign * steps * power_of_two((field ? field : 1) - exponent_bias(dtype) - mantissa);
}

INLINE u64 encode(double x, int dtype) {
    if (dtype == FP32) return to_bits32((float)x);
    if (dtype == FP64) return to_bits64(x);
    /* A constant format lets the compiler fold the common case. */
    if (dtype == BF16) return encode_narrow(x, BF16);
    return is_float(dtype) ? encode_narrow(x, dtype) : (u64)(i64)x;
}

INLINE double decode(u64 bits, int dtype) {
    if (dtype == FP32) return from_bits32((u32)bits);
    if (dtype == FP64) return from_bits64(bits);
    if (dtype == BF16) return from_bits32((u32)bits << 16);
    if (is_float(dtype)) return decode_narrow((u32)bits, dtype);
    int spare = 64 - 8 * width(dtype);
    return dtype <= I8 ? (double)((i64)(bits << spare) >> spare) : (double)bits;
}

INLINE u64 address(const View *view, u64 slot, u64 index) {
    u64 offset = view->rank ? 0 : index;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        offset += index % view->shape[axis] * view->strides[axis];
        index /= view->shape[axis];
    }
    return view->base + slot * view->slot_bytes + offset * width(view->dtype);
}

INLINE u64 load(const View *view, u64 slot, u64 index) {
    u64 at = address(view, slot, index);
    int bytes = width(view->dtype);
    return bytes == 4   ? *(const u32 *)at
           : bytes == 8 ? *(const u64 *)at
           : bytes == 2 ? *(const u16 *)at
                        : *(const u8 *)at;
}

INLINE void store(const View *view, u64 slot, u64 index, u64 bits) {
    u64 at = address(view, slot, index);
    int bytes = width(view->dtype);
    if (bytes == 4) *(u32 *)at = (u32)bits;
    else if (bytes == 8) *(u64 *)at = bits;
    else if (bytes == 2) *(u16 *)at = (u16)bits;
    else *(u8 *)at = (u8)bits;
}

/* SplitMix64's finaliser: any element's random bits can be had without those before it. */
INLINE u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}

/* Slot s holds what slot 0 would hold with the seed s higher, so any slot can be made again alone.
 */
INLINE u64 slot_key(const Write *op, u64 slot) { return mix(mix(op->seed + slot) ^ op->stream); }

INLINE double value_at(const View *view, u64 slot, u64 index) {
    return decode(load(view, slot, index), view->dtype);
}

/* Equal infinities do not differ, and a NaN adds nothing. */
INLINE double accumulated(const Write *op, u64 slot, u64 index) {
    double so_far = value_at(&op->to, slot, index), x = value_at(&op->from, slot, index);
    if (op->source == KEEP_LARGER) return fmax(so_far, fabs(x));
    double difference = x - value_at(&op->base, slot, index);
    return difference == difference ? so_far + difference : so_far;
}

INLINE void write_element(const Write *op, u64 slot, u64 key, u64 index) {
    if (op->source == COPY_BITS || op->source == POISON) {
        store(&op->to, slot, index,
              op->source == POISON ? poison(op->to.dtype) : load(&op->from, slot, index));
        return;
    }
    if (op->source == ADD_DIFFERENCE || op->source == KEEP_LARGER) {
        store(&op->to, slot, index, encode(accumulated(op, slot, index), op->to.dtype));
        return;
    }
    u64 random = mix(key + index * 0x9e3779b97f4a7c15ull);
    double x = op->a;
    if (op->source == NORMAL) {
        const float step = 1.0f / 16777216.0f;
        x += op->b * standard_normal(((u32)(random >> 40) + 1) * step, ((u32)random >> 8) * step);
    } else if (op->source == CONVERT) {
        x = value_at(&op->from, slot, index);
        /* An infinity or a NaN among the inputs is a mask, and stays what it is. */
        if (!is_finite(x)) {
            store(&op->to, slot, index, encode(x, op->to.dtype));
            return;
        }
        x = x * op->scale + op->shift;
        if (op->by_value) random = mix(key + mix(to_bits64(x)));
    }
    if (op->source == UNIFORM || op->source == INTEGERS || op->jitter != 0 ||
        op->spike_share != 0) {
        double uniform = (double)(i64)(random >> 11) * power_of_two(-53);
        if (op->source == UNIFORM) x += (op->b - op->a) * uniform;
        if (op->source == INTEGERS) x += floor((op->b - op->a) * uniform);
        x *= 1 + op->jitter * (2 * uniform - 1);
        if (uniform < op->spike_share) x = random & 1 ? op->spike : -op->spike;
    }
    store(&op->to, slot, index, encode(x, op->to.dtype));
}

INLINE BlockDiff no_difference(void) {
    BlockDiff none = {0, 0, 0, 0, 0, 0, BLOCK, 0};
    return none;
}

INLINE void measure_element(const Measure *op, u64 index, BlockDiff *into) {
    int dtype = op->actual.dtype, matches = 1;
    u64 bits = load(&op->actual, 0, index);
    double distance = 0, expected = 0;
    if (op->mode == FROM_GUARD) {
        matches = bits == 0xff;
    } else if (op->mode == FROM_POISON) {
        matches = bits == poison(dtype);
    } else if (op->mode == ANY_OF || op->mode == BITS) {
        matches = 0;
        for (int nth = 0; nth < op->alternatives && !matches; nth++)
            matches = bits == load(&op->expected, nth, index);
    } else if (op->mode == VALUES || op->mode == BEYOND_ROUNDING || op->mode == STEPS) {
        double actual = decode(bits, dtype);
        expected = value_at(&op->expected, 0, index);
        if (op->mode == STEPS) expected = decode(encode(expected, dtype), dtype);
        if (is_finite(actual) && is_finite(expected)) distance = actual - expected;
        else
            matches = actual == expected ||
                      (actual != actual && expected != expected && bits != poison(dtype));
        if (op->mode == STEPS) distance = (distance > 0) - (distance < 0);
        if (op->mode == BEYOND_ROUNDING && distance != 0)
            distance = fmax(fabs(distance) - half_ulp(expected, dtype), 0.0);
        double slack = op->slack.count ? value_at(&op->slack, 0, index) : 0;
        if (slack > op->slack_threshold) {
            distance = fmax(fabs(distance) - op->slack_factor * slack, 0.0);
            matches |= !is_finite(slack) && actual == actual;
        }
    } else {
        double x = decode(bits, dtype);
        if (op->mode == FROM_ZERO) {
            matches = is_finite(x);
            distance = matches ? x : 0;
        } else if (is_finite(x)) { /* HALF_ULPS. What does not fit, or is NaN, is a mismatch. */
            matches = is_finite(decode(encode(x, op->rounded_to), op->rounded_to));
            if (matches) distance = half_ulp(x, op->rounded_to);
        } else {
            matches = x == x;
        }
    }
    u32 at = (u32)(index % BLOCK);
    if (!matches) {
        into->mismatches++;
        into->unwritten += bits == poison(dtype);
        if (at < into->first_mismatch) into->first_mismatch = at;
    }
    into->sum += distance;
    into->sum_outwards += expected < 0 ? -distance : distance;
    into->sum_of_squares += distance * distance;
    if (fabs(distance) > into->largest) {
        into->largest = fabs(distance);
        into->largest_at = at;
    }
}

INLINE void summarise_sample(const Summarise *op, u64 slot, u64 sample, Summary *into) {
    u64 random = mix(op->seed + sample * 0x9e3779b97f4a7c15ull);
    u64 bits = load(&op->view, slot,
                    op->samples == op->view.count ? sample : (random >> 1) % op->view.count);
    double x = decode(bits, op->view.dtype);
    into->fingerprint += mix(bits ^ random);
    into->not_finite += !is_finite(x);
    if (!is_finite(x)) return;
    into->projection += random & 1 ? x : -x;
    into->sum_of_squares += x * x;
}
