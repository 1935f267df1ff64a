// The middle right tap of a padded 3 x 3 filter, for one image in each block.
// hone: entry = run; args = x, y, batch, stream
#include <cuda_bf16.h>

#include <hone/im2col.cuh>
#include <hone/launch.cuh>
using namespace hone;
using bf16 = __nv_bfloat16;

struct Shared {
    char tile[64 * 128];
    Mbarrier full;
};

__global__ void kernel(const __grid_constant__ CUtensorMap x, bf16 *y) {
    extern __shared__ char memory[];
    Shared &shared = aligned_for_tiles<Shared>(memory);
    if (threadIdx.x == 0) {
        shared.full.init(1);
        shared.full.arrive_expecting(sizeof shared.tile);
        load_im2col_tile(shared.tile, x, {int(blockIdx.x), -1, -1}, 1, 2, 0, shared.full);
    }
    __syncthreads();
    shared.full.wait(0);
    for (int pixel = 0; pixel < 64; pixel++) {
        char *element = shared.tile + swizzled(pixel, 2 * threadIdx.x);
        y[(blockIdx.x * 64 + pixel) * 64 + threadIdx.x] = *reinterpret_cast<bf16 *>(element);
    }
}

void run(const bf16 *x, bf16 *y, int batch, cudaStream_t stream) {
    Window window = {3, 1, 1};
    Launch launch = {unsigned(batch), 64, sizeof(Shared) + 1024};
    launch(stream, kernel, im2col_map(x, batch, 8, 8, 64, window, window, 64), y);
}
