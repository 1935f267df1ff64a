// hone: grid = 4; block = 1

__global__ void sums(const float *x, float *totals, float *tripled, int count) {
    int row = blockIdx.x;
    float total = 0;
    for (int i = 0; i < count; i++) total += x[row * count + i];
    totals[row] = total;
    for (int i = 0; i < count; i++) tripled[row * count + i] = 3 * x[row * count + i];
}
