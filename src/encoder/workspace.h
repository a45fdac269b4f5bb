#pragma once

#include "layer.h"

#include "syzencoder/encoder/encoder.h"

struct workspace {
    struct batch batch;
    struct pages memory;
    float *states;  /* [rows][hidden] */
    float *context; /* [rows][hidden] */
    float *wide;    /* [rows][the larger of 3 × hidden and intermediate] */
    struct quantized_rows quantized;
};

/* Activations that keep nothing: a layer turns `states` into its output in place. */
struct activations workspace_activations(struct workspace *workspace);
