void reference(const real *x, int8_t *codes, real *scales, int rows, int cols) {
    hone_parallel_for(row, rows) {
        real top = 1e-10;
        for (int i = 0; i < cols; i++) top = fmax(top, fmin(fabs(x[row * cols + i]), (real)30000));
        scales[row] = top / 127;
        for (int i = 0; i < cols; i++) codes[row * cols + i] = rint(fmax(-top, fmin(x[row * cols + i], top)) / scales[row]);
    }
}
