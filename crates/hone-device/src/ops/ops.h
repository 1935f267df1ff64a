/* The judge server's three operations on tensors, an element at a time: write, measure, summarise.
 *
 * This is compiled for the CPU (cpu.c) and for the GPU (cuda.cu), so that tests without a GPU
 * exercise the same code that makes inputs and compares outputs on one. The includer defines
 * INLINE, ROLLED and the bit casts. The structs are mirrored in ffi.rs and view.rs. */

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
enum { MAX_RANK = 8 };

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
    u64 span; /* How many elements each BlockDiff sums up. */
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

/* Deciding for each element how to read it takes longer than reading it. So a loop over a common
 * case restates as constants what its caller has tested, and the compiler drops the branches.
 * `kind` is the source or the mode. `dtype` is that of `to` or `actual`, and `operand` that of
 * `from` or `expected`. In a known case these views are contiguous, and there is no slack. */
typedef struct {
    int kind, dtype, operand;
} Known;

enum { ANY = -1 };

INLINE Known nothing_known(void) {
    Known nothing = {ANY, ANY, ANY};
    return nothing;
}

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

INLINE int known_or(int known, int given) { return known == ANY ? given : known; }

/* A `known` dtype also says that the view is contiguous. */
INLINE u64 address(const View *view, int known, u64 slot, u64 index) {
    int rank = known == ANY ? view->rank : 0;
    u64 offset = rank ? 0 : index;
    ROLLED for (int axis = rank - 1; axis >= 0; axis--) {
        offset += index % view->shape[axis] * view->strides[axis];
        index /= view->shape[axis];
    }
    return view->base + slot * view->slot_bytes + offset * width(known_or(known, view->dtype));
}

INLINE u64 load(const View *view, int known, u64 slot, u64 index) {
    u64 at = address(view, known, slot, index);
    int bytes = width(known_or(known, view->dtype));
    return bytes == 4   ? *(const u32 *)at
           : bytes == 8 ? *(const u64 *)at
           : bytes == 2 ? *(const u16 *)at
                        : *(const u8 *)at;
}

INLINE void store(const View *view, int known, u64 slot, u64 index, u64 bits) {
    u64 at = address(view, known, slot, index);
    int bytes = width(known_or(known, view->dtype));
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

INLINE double value_at(const View *view, int known, u64 slot, u64 index) {
    return decode(load(view, known, slot, index), known_or(known, view->dtype));
}

/* Equal infinities do not differ, and a NaN adds nothing. */
INLINE double accumulated(const Write *op, u64 slot, u64 index) {
    double so_far = value_at(&op->to, ANY, slot, index);
    double x = value_at(&op->from, ANY, slot, index);
    if (op->source == KEEP_LARGER) return fmax(so_far, fabs(x));
    double difference = x - value_at(&op->base, ANY, slot, index);
    return difference == difference ? so_far + difference : so_far;
}

INLINE void write_element(const Write *op, Known known, u64 slot, u64 key, u64 index) {
    int source = known_or(known.kind, op->source), dtype = known_or(known.dtype, op->to.dtype);
    if (source == COPY_BITS || source == POISON) {
        store(&op->to, known.dtype, slot, index,
              source == POISON ? poison(dtype) : load(&op->from, known.operand, slot, index));
        return;
    }
    if (source == ADD_DIFFERENCE || source == KEEP_LARGER) {
        store(&op->to, known.dtype, slot, index, encode(accumulated(op, slot, index), dtype));
        return;
    }
    u64 random = mix(key + index * 0x9e3779b97f4a7c15ull);
    double x = op->a;
    if (source == NORMAL) {
        const float step = 1.0f / 16777216.0f;
        x += op->b * standard_normal(((u32)(random >> 40) + 1) * step, ((u32)random >> 8) * step);
    } else if (source == CONVERT) {
        x = value_at(&op->from, known.operand, slot, index);
        /* An infinity or a NaN among the inputs is a mask, and stays what it is. */
        if (!is_finite(x)) {
            store(&op->to, known.dtype, slot, index, encode(x, dtype));
            return;
        }
        x = x * op->scale + op->shift;
        if (op->by_value) random = mix(key + mix(to_bits64(x)));
    }
    if (source == UNIFORM || source == INTEGERS || op->jitter != 0 || op->spike_share != 0) {
        double uniform = (double)(i64)(random >> 11) * power_of_two(-53);
        if (source == UNIFORM) x += (op->b - op->a) * uniform;
        if (source == INTEGERS) x += floor((op->b - op->a) * uniform);
        x *= 1 + op->jitter * (2 * uniform - 1);
        if (uniform < op->spike_share) x = random & 1 ? op->spike : -op->spike;
    }
    store(&op->to, known.dtype, slot, index, encode(x, dtype));
}

INLINE u32 span_length(const Measure *op, u64 first) {
    return (u32)(op->actual.count - first < op->span ? op->actual.count - first : op->span);
}

INLINE BlockDiff no_difference(void) {
    BlockDiff none = {0, 0, 0, 0, 0, 0, ~0u, 0};
    return none;
}

/* Adds the element `at` of the span that starts at `first`. */
INLINE void measure_element(const Measure *op, Known known, u64 first, u32 at, BlockDiff *into) {
    u64 index = first + at;
    int mode = known_or(known.kind, op->mode), dtype = known_or(known.dtype, op->actual.dtype);
    int matches = 1;
    u64 bits = load(&op->actual, known.dtype, 0, index);
    double distance = 0, expected = 0;
    if (mode == FROM_GUARD) {
        matches = bits == 0xff;
    } else if (mode == FROM_POISON) {
        matches = bits == poison(dtype);
    } else if (mode == BITS) {
        matches = bits == load(&op->expected, known.operand, 0, index);
    } else if (mode == ANY_OF) {
        matches = 0;
        ROLLED for (int nth = 0; nth < op->alternatives && !matches; nth++)
            matches = bits == load(&op->expected, known.operand, nth, index);
    } else if (mode == VALUES || mode == BEYOND_ROUNDING || mode == STEPS) {
        double actual = decode(bits, dtype);
        expected = value_at(&op->expected, known.operand, 0, index);
        if (mode == STEPS) expected = decode(encode(expected, dtype), dtype);
        if (is_finite(actual) && is_finite(expected)) distance = actual - expected;
        else
            matches = actual == expected ||
                      (actual != actual && expected != expected && bits != poison(dtype));
        if (mode == STEPS) distance = (distance > 0) - (distance < 0);
        if (mode == BEYOND_ROUNDING && distance != 0)
            distance = fmax(fabs(distance) - half_ulp(expected, dtype), 0.0);
        int has_slack = known.kind == ANY && op->slack.count;
        double slack = has_slack ? value_at(&op->slack, ANY, 0, index) : 0;
        if (has_slack && slack > op->slack_threshold) {
            distance = fmax(fabs(distance) - op->slack_factor * slack, 0.0);
            matches |= !is_finite(slack) && actual == actual;
        }
    } else {
        double x = decode(bits, dtype);
        if (mode == FROM_ZERO) {
            matches = is_finite(x);
            distance = matches ? x : 0;
        } else if (is_finite(x)) { /* HALF_ULPS. What does not fit, or is NaN, is a mismatch. */
            matches = is_finite(decode(encode(x, op->rounded_to), op->rounded_to));
            if (matches) distance = half_ulp(x, op->rounded_to);
        } else {
            matches = x == x;
        }
    }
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
    u64 bits = load(&op->view, ANY, slot,
                    op->samples == op->view.count ? sample : (random >> 1) % op->view.count);
    double x = decode(bits, op->view.dtype);
    into->fingerprint += mix(bits ^ random);
    into->not_finite += !is_finite(x);
    if (!is_finite(x)) return;
    into->projection += random & 1 ? x : -x;
    into->sum_of_squares += x * x;
}
