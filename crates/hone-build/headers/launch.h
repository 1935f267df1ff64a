/* Launches device code as hone would, with the geometry among a call's sizes. */
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <hone.h>

template <class... Params, class... Given>
int hone_launch_kernel(const hone_call *call, void (*kernel)(Params...), Given... given) {
    auto size = [call](const char *name) { return (unsigned)hone_size_of(call, name); };
    cudaLaunchAttribute attributes[] = {{cudaLaunchAttributeProgrammaticStreamSerialization}, {cudaLaunchAttributeClusterDimension}};
    attributes[0].val.programmaticStreamSerializationAllowed = size("hone_dependent") != 0;
    attributes[1].val.clusterDim = {size("hone_cluster_x"), size("hone_cluster_y"), size("hone_cluster_z")};
    bool has_clusters = size("hone_cluster_x") != 0;
    cudaLaunchConfig_t config = {
        {size("hone_grid_x"), size("hone_grid_y"), size("hone_grid_z")},
        {size("hone_block_x"), size("hone_block_y"), size("hone_block_z")},
        size("hone_shared"), (cudaStream_t)call->stream, attributes, has_clusters ? 2u : 1u,
    };
    if (config.dynamicSmemBytes) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, config.dynamicSmemBytes);
    if (has_clusters) cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    return cudaLaunchKernelEx(&config, kernel, static_cast<Params>(given)...);
}
