/* What a device implements: one table of whole passes. */
#pragma once

#include "syzencoder/encoder/attribution.h"
#include "syzencoder/encoder/learner.h"

/*
 * One pass of integrated gradients. Point p is a copy of the sequence whose embeddings are
 * baseline + alphas[p] × (input - baseline), where the baseline is token 0 everywhere.
 */
struct path_pass {
    const struct encoder *encoder;
    struct sequence input;
    const float *alphas; /* [points], or NULL for one point that is exactly the input */
    size_t points;
    float *pooled; /* [points][hidden]: forward, the mean state; backward, each state's gradient */
    double *dots;  /* [points][tokens]: backward, an embedding's gradient · (input - baseline) */
    size_t layer;  /* forward takes it from 0 to the layer count, and backward to 0 again */
};

struct device_ops {
    /* Both make a struct that starts with `base`. */
    struct device *(*open)(const struct device *base, struct error *err);
    void (*close)(struct device *device);
    struct encoder *(*encoder_new)(const struct encoder *base, struct error *err);
    void (*encoder_free)(struct encoder *encoder);

    /* The first makes a struct that starts with a workspace, whose members its caller sets. */
    struct workspace *(*workspace_new)(struct device *device, size_t rows, struct error *err);
    void (*workspace_free)(struct workspace *workspace);
    bool (*forward)(const struct encoder *encoder, struct workspace *workspace,
                    const struct forward_args *args, struct error *err);

    /* A slow device may stop these two after any layer, and is then called again. */
    struct tape *(*tape_new)(struct device *device, struct error *err);
    void (*tape_free)(struct tape *tape);
    bool (*path_forward)(struct tape *tape, struct path_pass *pass, struct error *err);
    bool (*path_backward)(struct tape *tape, struct path_pass *pass, struct error *err);

    /*
     * A learner's layers, of which there is at least one. Forward takes its `input` to its
     * `states`. Backward adds up the weights' gradients and, if the embeddings learn, leaves the
     * input's gradient in `states`. `stack_collect` is NULL if those sums are the caller's own.
     */
    struct layer_stack *(*stack_new)(struct learner *learner, struct error *err);
    void (*stack_free)(struct layer_stack *stack);
    bool (*stack_reload)(struct layer_stack *stack, struct error *err);
    bool (*stack_forward)(struct layer_stack *stack, struct error *err);
    bool (*stack_backward)(struct layer_stack *stack, struct error *err);
    bool (*stack_collect)(struct layer_stack *stack, struct error *err);
};

extern const struct device_ops cpu_device_ops;

/* Whether a derived encoder takes these tensors from its parent. */
static inline bool encoder_inherits(const struct encoder *encoder, const struct tensor_group *group)
{
    return encoder->parent && tensor_group_count_in(group, encoder->weights.file) == 0;
}

/* Returns a token's row of the position table. `*next` starts at the config's first_position. */
static inline size_t next_position(const struct model_config *config, size_t *next, uint32_t id)
{
    /* RoBERTa does not count its padding token, even where the text spells it out. */
    return id + 1 == config->first_position ? id : (*next)++;
}

static inline bool learner_trains_embeddings(const struct learner *learner)
{
    return learner->weights.embeddings.words != NULL;
}

/* Branch 0 is the embeddings'. */
static inline struct dropouts learner_dropouts(const struct learner *learner, size_t layer)
{
    return (struct dropouts){dropout_branch(learner->dropouts.hidden, layer + 1),
                             dropout_branch(learner->dropouts.attention, layer + 1)};
}
