#include "../common/real.h"

static inline real_t affine(real_t x, real_t a, real_t b) { return x * a + b; }
