#include <affine.h>

void kernel(const float *x, float *y, int n, float eps, float scale) {
    for (int i = 0; i < n; i++) {
        for (volatile int step = 0; step < 100; step++) {}
        y[i] = affine(x[i], scale, eps);
    }
}
