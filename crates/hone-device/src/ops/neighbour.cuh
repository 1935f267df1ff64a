// The kernel that runs between timed calls, in place of a model's GEMMs.

// A span's high half is its offset in the slot, in KiB, and its low half counts 16-byte words.
INLINE void rewrite(u8 *slot, u64 span) {
    const int IN_FLIGHT = 4;
    uint4 *words = (uint4 *)(slot + (span >> 32) * 1024);
    u64 count = span & 0xffffffff, stride = thread_count();
    for (u64 first = thread_number(); first < count; first += IN_FLIGHT * stride) {
        uint4 held[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (first + i * stride < count) held[i] = __ldcg(words + first + i * stride);
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (first + i * stride < count) __stcg(words + first + i * stride, held[i]);
        }
    }
}

INLINE void spin(long long start, u64 cycles) {
    while (clock64() - start < (long long)cycles) {}
}

// Writes the next call's activations again, unchanged, which leaves them dirty in L2. It lasts for
// `work_cycles` whatever the state of L2, as a compute-bound kernel would, so that its time can be
// subtracted. It then lets a PDL kernel begin, and ends `lead_cycles` later.
extern "C" __global__ void __launch_bounds__(512) hone_neighbour(
    u8 *slot, u64 work_cycles, u64 lead_cycles, u64 span0, u64 span1, u64 span2, u64 span3) {
    long long start = clock64();
    rewrite(slot, span0);
    rewrite(slot, span1);
    rewrite(slot, span2);
    rewrite(slot, span3);
    spin(start, work_cycles);
    __syncthreads();
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    spin(clock64(), lead_cycles);
}
