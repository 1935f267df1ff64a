void reference(const real *x, int *index, int rows, int cols) {
    hone_parallel_for(row, rows) {
        for (int i = 0; i < cols; i++) {
            int ahead = 0;
            for (int j = 0; j < cols; j++) ahead += j < i ? x[row * cols + j] >= x[row * cols + i] : x[row * cols + j] > x[row * cols + i];
            if (ahead < 4) index[row * 4 + ahead] = i;
        }
    }
}
