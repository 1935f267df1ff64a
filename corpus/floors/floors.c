// hone: entry = quantise
#include <math.h>
#include <stdint.h>

static void quantise_row(const float *x, int8_t *codes, float *scale, int cols) {
    float top = 1e-10f;
    for (int i = 0; i < cols; i++) top = fmaxf(top, fabsf(x[i]));
    top = fminf(top, 30000);
    *scale = top / 127;
    for (int i = 0; i < cols; i++) codes[i] = x[i] == 0 ? 0 : rintf(fmaxf(-top, fminf(x[i], top)) / *scale);
}

void quantise(const float *x, int8_t *codes, float *scales, int rows, int cols) {
    for (int row = 0; row < rows; row++) quantise_row(x + row * cols, codes + row * cols, scales + row, cols);
}
