void reference(const real *x, real *y, int batch) {
    hone_parallel_for(at, batch * 8 * 8 * 64) y[at] = at / 64 % 8 < 7 ? x[at + 64] : 0;
}
