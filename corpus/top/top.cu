// hone: grid = rows; block = 1

__global__ void top(const float *x, int *index, int rows, int cols) {
    x += blockIdx.x * cols, index += blockIdx.x * 4;
    for (int place = 0; place < 4; place++) {
        int best = -1;
        for (int i = 0; i < cols; i++) {
            int taken = 0;
            for (int earlier = 0; earlier < place; earlier++) taken |= index[earlier] == i;
            if (!taken && (best < 0 || x[i] > x[best])) best = i;
        }
        index[place] = best;
    }
}
