#define INLINE static __device__ __forceinline__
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

extern "C" __global__ void hone_write(const __grid_constant__ Write op) {
    u64 key = slot_key(&op, blockIdx.y);
    for (u64 index = thread_number(); index < op.to.count; index += thread_count()) {
        write_element(&op, blockIdx.y, key, index);
    }
}

// Each warp measures one block of elements.
extern "C" __global__ void hone_measure(const __grid_constant__ Measure op, BlockDiff *blocks) {
    u64 block = thread_number() / 32, lane = threadIdx.x % 32, first = block * BLOCK;
    if (first >= op.actual.count) return;
    BlockDiff diff = no_difference();
    for (u64 index = first + lane; index < first + BLOCK && index < op.actual.count; index += 32) {
        measure_element(&op, index, &diff);
    }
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
