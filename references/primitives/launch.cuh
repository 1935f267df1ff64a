// PDL (programmatic dependent launch): a kernel may begin while the previous one ends. Before
// sm_90, such a launch is a plain one.
#pragma once

namespace hone {

// Waits until the previous kernel has ended. Call it before writing anything, and before reading
// anything that another kernel may have written. Do not read that through a `const __restrict__`
// pointer or __ldg, because the compiler may move such a load above the wait.
__device__ inline void wait_for_previous() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel, if it uses PDL, may begin once every block has called this or has ended.
__device__ inline void let_next_begin() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Safe before wait_for_previous(), because all SMs see the same L2. The address and the size must
// be multiples of 16.
__device__ inline void prefetch_into_l2(const void *start, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

#ifndef __CUDACC_RTC__
// For a host function: the keys of a `hone:` header.
struct Launch {
    dim3 grid, block;
    size_t shared = 0;
    unsigned cluster = 1;
    bool dependent = false;

    template <class... Params, class... Given>
    cudaError_t operator()(cudaStream_t stream, void (*kernel)(Params...), const Given &...given) const {
        cudaLaunchAttribute attributes[] = {{cudaLaunchAttributeProgrammaticStreamSerialization}, {cudaLaunchAttributeClusterDimension}};
        constexpr int architectures[] = {__CUDA_ARCH_LIST__};
        attributes[0].val.programmaticStreamSerializationAllowed = dependent && architectures[0] >= 900;
        attributes[1].val.clusterDim = {cluster, 1, 1};
        if (shared > 0) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared);
        if (cluster > 8) cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
        cudaLaunchConfig_t config = {grid, block, shared, stream, attributes, cluster > 1 ? 2u : 1u};
        return cudaLaunchKernelEx(&config, kernel, static_cast<Params>(given)...);
    }
};
#endif

}  // namespace hone
