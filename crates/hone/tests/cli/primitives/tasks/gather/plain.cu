// hone: grid = 64 * batch; block = 64
#include <cuda_bf16.h>
__global__ void gather(const __nv_bfloat16 *x, __nv_bfloat16 *y, int batch) {
    int at = blockIdx.x * 64 + threadIdx.x;
    y[at] = blockIdx.x % 8 < 7 ? x[at + 64] : __float2bfloat16(0);
}
