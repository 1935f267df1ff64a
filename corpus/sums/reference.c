void reference(const real *x, real *totals, real *tripled, int count) {
    hone_parallel_for(row, 4) {
        hone_sum(totals[row], i, count, x[row * count + i]);
        for (int i = 0; i < count; i++) tripled[row * count + i] = 3 * x[row * count + i];
    }
}
