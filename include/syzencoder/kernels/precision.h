/* The data types that weights are stored and multiplied in. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum precision { PRECISION_F32, PRECISION_INT8, PRECISION_BF16, PRECISION_COUNT };

struct data_type {
    size_t size;    /* of an element, in bytes */
    bool quantized; /* elements are integers, which need scales to stand for real values */
};

/* Both are indexed by precision. The names end with NULL, as an option's choices do. */
extern const struct data_type data_types[PRECISION_COUNT];
extern const char *const precision_names[PRECISION_COUNT + 1];
