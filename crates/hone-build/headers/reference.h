/* Included before a task's reference or generator. HONE_REAL is double or float. */
#ifdef __CUDACC_RTC__
#include <stdint.h>
#define restrict __restrict__

/* Every thread of the grid runs the function; a parallel loop is shared out among them, and all
 * wait at its end. Neighbouring warps go to different blocks, so a short loop still fills the GPU. */
__device__ unsigned hone_arrived, hone_generation;

__device__ inline int hone_wait_for_all() {
    __syncthreads();
    if (threadIdx.x == 0) {
        volatile unsigned *generation = &hone_generation;
        unsigned before = *generation;
        __threadfence();
        if (atomicAdd(&hone_arrived, 1) == gridDim.x - 1) {
            hone_arrived = 0;
            __threadfence();
            atomicAdd(&hone_generation, 1);
        }
        while (*generation == before) __nanosleep(500);
        __threadfence();
    }
    __syncthreads();
    return 0;
}

#define hone_parallel_for(index, count)                                                              \
    for (int hone_once = 1; hone_once; hone_once = hone_wait_for_all())                              \
        for (int64_t index = (int64_t)(threadIdx.x / 32 * gridDim.x + blockIdx.x) * 32 + threadIdx.x % 32; \
             index < (count); index += (int64_t)gridDim.x * blockDim.x)

#else
#include <float.h>
#include <stddef.h>
#include <stdint.h>
#ifdef __cplusplus
#include <math.h>
#else
#include <stdbool.h>
#include <tgmath.h> /* so that exp() of a float is computed in float */
#endif

#define hone_parallel_for(index, count) for (int64_t index = 0; index < (count); index++)
#endif

typedef HONE_REAL real;

#define HONE_SIZE(name) hone_size_##name

/* Sets `total` to the sum of `term` for `index` from 0 to `count`, as accurately as a sum in pairs. A plain loop's
 * own error grows with its length, and would widen the tolerance with it. */
#define hone_sum(total, index, count, term)                         \
    do {                                                            \
        double hone_total = 0;                                      \
        for (int64_t index = 0; index < (count);) {                 \
            real hone_part = 0;                                     \
            do hone_part += (term); while (++index % 64 && index < (count)); \
            hone_total += hone_part;                                \
        }                                                           \
        total = (real)hone_total;                                   \
    } while (0)
