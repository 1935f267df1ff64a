typedef float real_t;
