/* Predicts a function from the few programs that reached it, by the calls most like theirs. */
#pragma once

#include "fitting.h"

#include "syzencoder/reach/predictor.h"

/* A new array of each feature's inverse document frequency, and last that of an unseen one. */
float *nearest_rarities(const struct reach_set *known, struct error *err);

/* A set with what it takes to compare its calls with those of `known`. */
struct call_space {
    const struct reach_set *set, *known;
    float *squares;        /* [features]: of their rarities */
    float *feature_scales; /* [calls]: these two make a vector's length 1 */
    float *vector_scales;  /* [sequences] */
};

/* Release it after a failure too. */
bool call_space_init(struct call_space *space, const struct reach_set *set,
                     const struct reach_set *known, const float *rarities, struct error *err);
void call_space_release(struct call_space *space);

/* A zeroed struct is empty, and predicts nothing. */
struct nearest_calls {
    struct anchor *anchors;
    size_t count;
};

/* `known` is the space of the known set itself. Free the anchors after a failure too. */
bool nearest_calls_fit(struct nearest_calls *model, const struct call_space *known,
                       const struct reach_function *function, struct error *err);

/* As predictor_run(), for the function of that number. */
bool nearest_calls_predict(const struct nearest_calls *model, const struct call_space *space,
                           uint32_t function, struct buffer *predictions, struct error *err);
