// hone: grid = rows; block = 1

__global__ void quantise(const float *x, int8_t *codes, float *scale, int rows, int cols) {
    x += blockIdx.x * cols, codes += blockIdx.x * cols, scale += blockIdx.x;
    float top = 1e-10f;
    for (int i = 0; i < cols; i++) top = fmaxf(top, fabsf(x[i]));
    top = fminf(top, 30000);
    *scale = top / 127;
    for (int i = 0; i < cols; i++) codes[i] = x[i] == 0 ? 0 : rintf(fmaxf(-top, fminf(x[i], top)) / *scale);
}
