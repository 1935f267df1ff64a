// hone: entry = top

static void top_of_row(const float *x, int *index, int cols) {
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

void top(const float *x, int *index, int rows, int cols) {
    for (int row = 0; row < rows; row++) top_of_row(x + row * cols, index + row * 4, cols);
}
