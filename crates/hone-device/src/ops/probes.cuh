// Kernels that probe the GPU itself, or the way in which another kernel is launched.

INLINE u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Reports the share of 5 ms for which this thread was paused. Only another process's turn on the
// GPU pauses it.
extern "C" __global__ void hone_absence(double *share) {
    const u64 DURATION = 5000000, MIN_GAP = 100000;
    if (thread_number()) return;
    u64 start = nanoseconds(), last = start, absent = 0;
    while (last - start < DURATION) {
        u64 now = nanoseconds();
        if (now - last > MIN_GAP) absent += now - last;
        last = now;
    }
    *share = (double)absent / (last - start);
}

// A slow producer. It lets a PDL kernel behind it start at once, waits for `delay`, and only then
// changes every byte. Running it twice restores them.
extern "C" __global__ void hone_late_producer(u8 *bytes, u64 count, u64 delay) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    for (u64 start = nanoseconds(); nanoseconds() - start < delay;) {}
    for (u64 index = thread_number(); index < count; index += thread_count()) bytes[index] ^= 0x55;
}

// Copies `count` words to the `count` after them, over and over, bypassing L1. Both fit in L2.
extern "C" __global__ void hone_l2_copy(uint4 *words, u64 count, u64 laps) {
    for (u64 lap = 0; lap < laps; lap++) {
        for (u64 index = thread_number(); index < count; index += thread_count()) {
            __stcg(words + count + index, __ldcg(words + index));
        }
    }
}

// The next two kernels do arithmetic at its peak rate, and report how many operations a block did.
extern "C" __global__ void hone_fp32_peak(double *operations) {
    const int TURNS = 1 << 13, CHAINS = 8;
    float chains[CHAINS], sum = 0, factor = 1 - 1e-7f * blockIdx.x;
    for (int i = 0; i < CHAINS; i++) chains[i] = threadIdx.x + i;
#pragma unroll 32
    for (int turn = 0; turn < TURNS; turn++) {
        for (int i = 0; i < CHAINS; i++) chains[i] = fmaf(chains[i], factor, 0.5f);
    }
    for (int i = 0; i < CHAINS; i++) sum += chains[i];
    if (sum == -1 || thread_number() == 0) *operations = 2.0 * TURNS * CHAINS * blockDim.x;
}

extern "C" __global__ void __launch_bounds__(256) hone_tensor_peak(double *operations) {
    const int TURNS = 1 << 10;
    float kept = 0;
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
    __shared__ __align__(128) u16 tiles[8192];
    for (int i = threadIdx.x; i < 8192; i += 256) tiles[i] = 0x3c00 | (mix(i) & 0x80ff);
    __syncthreads();
    // Core matrices of 128 bytes, with no swizzle.
    u64 a = (__cvta_generic_to_shared(tiles) & 0x3ffff) >> 4 | 8ull << 16 | 16ull << 32;
    u64 b = a + 128;
#define TEN(t)                                                   \
    "d" #t "0,d" #t "1,d" #t "2,d" #t "3,d" #t "4,d" #t "5,d" #t \
    "6,d" #t "7,d" #t "8,d" #t "9,"
#define PRODUCT(adds)                                                                    \
    "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {"                            \
    TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) \
    "d120,d121,d122,d123,d124,d125,d126,d127}, %1, %2, " #adds ", 1, 1, 0, 0;\n"
    asm volatile("{ .reg .f32 d<128>; .reg .u32 left; .reg .pred more; mov.u32 left, %3;\n"
                 "again: .pragma \"nounroll\"; wgmma.fence.sync.aligned;\n"
                 PRODUCT(0) PRODUCT(1) PRODUCT(1) PRODUCT(1)
                 PRODUCT(1) PRODUCT(1) PRODUCT(1) PRODUCT(1)
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;\n"
                 "add.f32 %0, %0, d0; sub.u32 left, left, 8; "
                 "setp.ne.u32 more, left, 0; @more bra again; }"
                 : "+f"(kept) : "l"(a), "l"(b), "n"(TURNS));
    const double EACH_TURN = 2 * (2.0 * 64 * 256 * 16);
#elif __CUDA_ARCH__ / 100 == 8 || __CUDA_ARCH__ / 100 == 12
    float sums[8][4] = {};
    u32 pair = 0x3c003c00 | ((u32)mix(threadIdx.x) & 0x80ff80ff);
    for (int turn = 0; turn < TURNS; turn++) {
        for (auto &sum : sums) {
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                         "{%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4}, {%0,%1,%2,%3};"
                         : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : "r"(pair));
        }
    }
    for (auto &sum : sums) kept += sum[0];
    const double EACH_TURN = 8 * 8 * (2.0 * 16 * 8 * 16);
#elif __CUDA_ARCH__ == 750
    float sums[8][4] = {};
    u32 pair = 0x3c003c00 | ((u32)mix(threadIdx.x) & 0x80ff80ff);
    for (int turn = 0; turn < TURNS; turn++) {
        for (auto &sum : sums) {
            asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                         "{%0,%1,%2,%3}, {%4,%4}, {%4}, {%0,%1,%2,%3};"
                         : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : "r"(pair));
        }
    }
    for (auto &sum : sums) kept += sum[0];
    const double EACH_TURN = 8 * 8 * (2.0 * 16 * 8 * 8);
#else
    // On sm_100, mma.sync reaches only a part of tcgen05.mma's rate. A ceiling that is too low
    // would mislead, so none is reported.
    const double EACH_TURN = 0;
#endif
    if (kept == 12345 || thread_number() == 0) *operations = TURNS * EACH_TURN;
}
