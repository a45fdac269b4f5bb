/*
 * Weights to int8. BERT's activations have a large common mean and a few huge channels, and rounded
 * as they are they lose most of what tells two programs apart. Three exact changes of variable come
 * first, each applied to the input at run time and undone in the weights here:
 *
 *   shift    the input's mean is taken out, and its product goes into the bias in f32
 *   gain     each channel is scaled so that input and weights share its magnitude evenly
 *   rotate   a Walsh-Hadamard transform spreads what peaks remain over ROTATION channels
 *
 * Then weights get a scale per output and inputs a scale per row, so no row affects another.
 */
#pragma once

#include "packed.h"

struct weight_quantizer {
    struct linear *linear;
    const struct linear_weights *source;
    float *gain;  /* [K]: undoes the input's gain and the rotation's */
    float *zeros; /* [K] */
};

/* Sets the linear's input shift and gain from `samples`, [count][inputs]. */
bool weight_quantizer_init(struct weight_quantizer *quantizer, struct linear *linear,
                           const struct linear_weights *source, const float *samples, size_t count,
                           struct error *err);
void weight_quantizer_release(struct weight_quantizer *quantizer);

/* Writes one output's weights, and sets its step, sum and bias. `out` and `scratch` are [K]. */
void quantize_output(const struct weight_quantizer *quantizer, const struct kernels *kernels,
                     int8_t *out, float *scratch, size_t output);
