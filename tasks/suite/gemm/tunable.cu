// hone: arch = sm_90
// hone: entry = gemm; args = a, b, c, m, n, k, SMS, stream
// hone: knob SQUARE_CLUSTER = 2 in 1, 2
// hone: knob SQUARE_BAND = 16 in 4, 8, 16
// hone: knob THIN_GROUPS = 1 in 1, 2
// hone: knob THIN_DEPTH = 2 in 1, 2, 4, 8
// hone: knob THIN_STAGES = 4 in 2, 3, 4, 6
// hone: knob SHORT_GROUPS = 1 in 1, 2
// hone: knob SHORT_DEPTH = 2 in 1, 2, 4
// hone: knob SHORT_STAGES = 4 in 2, 3, 4, 6
// hone: knob BACKWARDS = 1 in 0, 1
// hone: knob C_ONCE = 0 in 0, 1
// hone: knob THIN_ONCE = 1 in 0, 1
// hone: knob SHORT_DEPENDENT = 1 in 0, 1
// hone: knob SQUARE_DEPENDENT = 1 in 0, 1
// hone: require (8 * THIN_GROUPS + 2) * THIN_DEPTH * THIN_STAGES <= 224
// hone: require (8 * SHORT_GROUPS + 16) * SHORT_DEPTH * SHORT_STAGES <= 224
#include "skinny.cuh"
#include "square.cuh"

void gemm(const bf16 *a, const bf16 *b, bf16 *c, int m, int n, int k, int multiprocessors, cudaStream_t stream) {
    if (m <= 16) Skinny<16, THIN_GROUPS, 1, THIN_DEPTH, THIN_STAGES, false>::launch(a, b, c, m, n, k, stream);
    else if (m <= 512) Skinny<128, SHORT_GROUPS, 2, SHORT_DEPTH, SHORT_STAGES, SHORT_DEPENDENT>::launch(a, b, c, m, n, k, stream);
    else square::launch(a, b, c, m, n, k, multiprocessors, stream);
}
