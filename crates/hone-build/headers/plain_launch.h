/* Launches device code as `<<<grid, block, shared>>>` would, with the geometry among a call's sizes. */
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <hone.h>

template <class... Params, class... Given>
int hone_launch_kernel(const hone_call *call, void (*kernel)(Params...), Given... given) {
    auto size = [call](const char *name) { return (unsigned)hone_size_of(call, name); };
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {size("hone_cluster_x"), size("hone_cluster_y"), size("hone_cluster_z")};
    cudaLaunchConfig_t config = {};
    config.gridDim = {size("hone_grid_x"), size("hone_grid_y"), size("hone_grid_z")};
    config.blockDim = {size("hone_block_x"), size("hone_block_y"), size("hone_block_z")};
    config.dynamicSmemBytes = size("hone_shared");
    if (config.dynamicSmemBytes) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, config.dynamicSmemBytes);
    if (size("hone_cluster_x")) {
        cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
        config.attrs = &cluster;
        config.numAttrs = 1;
    }
    return cudaLaunchKernelEx(&config, kernel, static_cast<Params>(given)...);
}
