#include <shift_kernel.h>

static _Alignas(256) float x[1024], y[1025];

static int gives(float wanted, float *out, double eps, double scale) {
    for (int i = 0; i < 1024; i++) x[i] = 32;
    return !shift_kernel(1024, x, out, eps, scale, 0, 0) && out[9] > wanted - 1e-4 && out[9] < wanted + 1e-4;
}

int main(void) {
    if (!gives(1.1f, y, 0.1, 1 / 32.) || !shift_kernel_is_verified(1024)) return 1;
    if (!gives(1.5f, y, 0.5, 1 / 32.)) return 2;
    if (!gives(32.1f, y, 0.1, 1)) return 3;
    if (!gives(1.1f, y + 1, 0.1, 1 / 32.)) return 4;
    return gives(1.1f, x, 0.1, 1 / 32.) ? 0 : 5;
}
