// hone: entry = sums

static void sum_row(const float *x, float *totals, float *tripled, int count, int row) {
    float total = 0;
    for (int i = 0; i < count; i++) total += x[row * count + i];
    totals[row] = total;
    for (int i = 0; i < count; i++) tripled[row * count + i] = 3 * x[row * count + i];
}

void sums(const float *x, float *totals, float *tripled, int count) {
    for (int row = 0; row < 4; row++) sum_row(x, totals, tripled, count, row);
}
