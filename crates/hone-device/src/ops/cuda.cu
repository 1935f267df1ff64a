#define INLINE static __device__ __forceinline__
// Unrolling the loops that handle every case would only cost registers, and time to compile.
#define ROLLED _Pragma("unroll 1")
#include "ops.h"

INLINE double from_bits64(u64 bits) { return __longlong_as_double(bits); }
INLINE u64 to_bits64(double value) { return __double_as_longlong(value); }
INLINE float from_bits32(u32 bits) { return __uint_as_float(bits); }
INLINE u32 to_bits32(float value) { return __float_as_uint(value); }

// Box and Muller's transform. The fast logarithm can come out just above zero near 1.
INLINE float standard_normal(float u, float v) {
    return sqrtf(fmaxf(-2 * __logf(u), 0)) * __sinf(6.2831853f * (v - 0.5f));
}

INLINE u64 thread_number() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
INLINE u64 thread_count() { return (u64)gridDim.x * blockDim.x; }

// An operand that is not used is all zeros, which reads as contiguous FP64.
INLINE bool is_case(Known known, int kind, const View &main, const View &operand) {
    return kind == known.kind && main.dtype == known.dtype && operand.dtype == known.operand &&
           !main.rank && !operand.rank;
}

INLINE void write_each(const Write &op, Known known) {
    u64 key = slot_key(&op, blockIdx.y);
    ROLLED for (u64 index = thread_number(); index < op.to.count; index += thread_count()) {
        write_element(&op, known, blockIdx.y, key, index);
    }
}

INLINE bool write_if(const Write &op, Known known) {
    if (!is_case(known, op.source, op.to, op.from)) return false;
    write_each(op, known);
    return true;
}

extern "C" __global__ void hone_write(const __grid_constant__ Write op) {
    if (write_if(op, {COPY_BITS, FP32, FP32}) || write_if(op, {COPY_BITS, FP64, FP64})) return;
    if (write_if(op, {CONVERT, FP32, FP32}) || write_if(op, {CONVERT, FP64, FP32})) return;
    write_each(op, nothing_known());
}

// Adds one lane's part of the span that starts at `first`.
template <int UNROLL>
INLINE void measure_each(const Measure &op, Known known, u64 first, BlockDiff *diff) {
    u32 length = span_length(&op, first);
#pragma unroll UNROLL
    for (u32 at = threadIdx.x % 32; at < length; at += 32) {
        measure_element(&op, known, first, at, diff);
    }
}

INLINE bool measure_if(const Measure &op, Known known, u64 first, BlockDiff *diff) {
    if (op.slack.count || !is_case(known, op.mode, op.actual, op.expected)) return false;
    measure_each<4>(op, known, first, diff);
    return true;
}

INLINE BlockDiff measure_any(const Measure &op, u64 first) {
    BlockDiff diff = no_difference();
    if (measure_if(op, {VALUES, FP32, FP64}, first, &diff)) return diff;
    if (measure_if(op, {VALUES, FP64, FP64}, first, &diff)) return diff;
    if (measure_if(op, {BITS, FP32, FP32}, first, &diff)) return diff;
    if (measure_if(op, {FROM_ZERO, FP32, FP64}, first, &diff)) return diff;
    if (measure_if(op, {FROM_ZERO, FP64, FP64}, first, &diff)) return diff;
    measure_each<1>(op, nothing_known(), first, &diff);
    return diff;
}

// Each warp measures one span of elements. The bounds keep enough warps on an SM to hide the loads.
extern "C" __global__ void __launch_bounds__(256, 4)
    hone_measure(const __grid_constant__ Measure op, BlockDiff *blocks) {
    u64 block = thread_number() / 32, lane = threadIdx.x % 32, first = block * op.span;
    if (first >= op.actual.count) return;
    BlockDiff diff = measure_any(op, first);
    for (int distance = 16; distance; distance /= 2) {
        auto other = [distance](auto field) { return __shfl_xor_sync(~0u, field, distance); };
        diff.sum += other(diff.sum);
        diff.sum_outwards += other(diff.sum_outwards);
        diff.sum_of_squares += other(diff.sum_of_squares);
        diff.mismatches += other(diff.mismatches);
        diff.unwritten += other(diff.unwritten);
        diff.first_mismatch = min(diff.first_mismatch, other(diff.first_mismatch));
        double largest = other(diff.largest);
        u32 largest_at = other(diff.largest_at);
        if (largest > diff.largest) diff.largest = largest, diff.largest_at = largest_at;
    }
    if (lane == 0) blocks[block] = diff;
}

// The caller zeroes the summaries first.
extern "C" __global__ void hone_summarise(const __grid_constant__ Summarise op,
                                          Summary *summaries) {
    Summary own = {0, 0, 0, 0}, *all = summaries + blockIdx.y;
    for (u64 sample = thread_number(); sample < op.samples; sample += thread_count()) {
        summarise_sample(&op, blockIdx.y, sample, &own);
    }
    auto add = [](auto *to, auto part) {
        for (int distance = 16; distance; distance /= 2) {
            part += __shfl_xor_sync(~0u, part, distance);
        }
        if (threadIdx.x % 32 == 0) atomicAdd(to, part);
    };
    add(&all->projection, own.projection), add(&all->sum_of_squares, own.sum_of_squares);
    add(&all->fingerprint, own.fingerprint), add(&all->not_finite, own.not_finite);
}

#include "neighbour.cuh"
#include "probes.cuh"

// Empties L2 by reading: writing would leave dirty lines for the next kernel to pay for.
extern "C" __global__ void hone_evict(uint4 *zeros, u64 count) {
    u32 seen = 0;
    for (u64 index = thread_number(); index < count; index += thread_count()) {
        uint4 words = zeros[index];
        seen |= words.x | words.y | words.z | words.w;
    }
    if (seen) zeros[0].x = 0;
}
