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
 *
 * Rounding each weight to the nearest level leaves errors that all tokens share, which pooling does
 * not average out. So, as in GPTQ, a weight goes up or down to cancel the error of those before it
 * on a sketch of the inputs.
 *
 * The first token of a sequence is where attention rests when it has nothing to look for, so its
 * error reaches every other token. In the programs that int8 moves most, it causes nineteen parts
 * in twenty of the error. So the sketch holds some first tokens whole, and at run time a first
 * token gets a second row of bytes, for what rounding left over.
 */
#pragma once

#include "packed.h"

struct weight_quantizer {
    const struct kernels *kernels;
    struct linear *linear;
    const struct linear_weights *source;

    float *gain;     /* [K]: undoes the input's gain and the rotation's */
    float *zeros;    /* [K] */
    float *sketch;   /* [K][SKETCH]: typical inputs, one to a column */
    float *feedback; /* [K + 1][SKETCH]: a weight's nudge for the error on each; then zeros */
};

/*
 * Given the first three fields, sets the rest, and the linear's input shift and gain.
 */
bool weight_quantizer_init(struct weight_quantizer *quantizer, const float *samples,
                           struct sequence_rows sequences, struct error *err);
void weight_quantizer_release(struct weight_quantizer *quantizer);

/*
 * Writes the weights of `count` outputs from `first` on, and sets their steps, sums and biases.
 * `out` and `scratch` are [BLOCK_COLUMNS][K].
 */
void quantize_block(const struct weight_quantizer *quantizer, int8_t *out, float *scratch,
                    size_t first, size_t count);
