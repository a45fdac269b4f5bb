/* The CPU as a device: what its encoders and workspaces hold, and the rows of its table. */
#pragma once

#include "layer.h"

/* One layer in each packing that has been needed. */
struct packed_layer {
    const struct weights *weights; /* those of the encoder that owns it */
    struct layer *packings[PACKINGS];
};

struct cpu_encoder {
    struct encoder base;
    enum packing packing; /* the one that serves */
    struct embedding_weights embeddings;
    struct pages embedding_memory; /* unmapped if they are inherited */
    struct packed_layer *layers[];
};

struct cpu_workspace {
    struct workspace base;
    struct pages memory;
    float *states;    /* [rows][hidden] */
    float *attention; /* [rows][hidden] */
    float *wide;      /* [rows][layer_width()] */
    struct converted_rows converted;
};

/* forward.c */

/* Activations that keep nothing: a layer turns the workspace's `states` into its output. */
struct activations cpu_activations(struct workspace *workspace);

/* out[rows][hidden] = the first layer's input. */
void cpu_embed(struct compute_context *ctx, const struct encoder *encoder, float *out,
               const struct batch *batch);

/* load.c */

struct encoder *cpu_encoder_new(const struct encoder *base, struct error *err);
void cpu_encoder_free(struct encoder *encoder);

/* Layer `index` in PACKED_F32 or PACKED_BACKWARD, packed from its file if this is the first use. */
const struct layer *cpu_encoder_layer(struct compute_context *ctx, const struct encoder *encoder,
                                      size_t index, enum packing packing, struct error *err);

/* calibration.c */

/* Returns a workspace whose states are the embeddings of a few built-in programs. */
struct workspace *calibration_new(struct compute_context *ctx, const struct encoder *encoder,
                                  struct error *err);

/* tape.c */

struct tape *cpu_tape_new(struct device *device, struct error *err);
void cpu_tape_free(struct tape *tape);
bool cpu_path_forward(struct tape *tape, struct path_pass *pass, struct error *err);
bool cpu_path_backward(struct tape *tape, struct path_pass *pass, struct error *err);

/* stack.c */

struct layer_stack *cpu_stack_new(struct learner *learner, struct error *err);
void cpu_stack_free(struct layer_stack *stack);
bool cpu_stack_reload(struct layer_stack *stack, struct error *err);
bool cpu_stack_forward(struct layer_stack *stack, struct error *err);
bool cpu_stack_backward(struct layer_stack *stack, struct error *err);
