#include "syzencoder/kernels/precision.h"

/* To run on the CPU, a type also needs a row in matmul_onednn.c. */
const struct data_type data_types[PRECISION_COUNT] = {
    [PRECISION_F32] = {.size = 4},
    [PRECISION_INT8] = {.size = 1, .quantized = true},
    [PRECISION_BF16] = {.size = 2},
};

const char *const precision_names[PRECISION_COUNT + 1] = {
    [PRECISION_F32] = "f32",
    [PRECISION_INT8] = "int8",
    [PRECISION_BF16] = "bf16",
};
