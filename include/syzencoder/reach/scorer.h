/*
 * Scores programs by any number of reach models at once (model/reach.h has the formula). One table
 * maps a feature to its weights in all the models, and one matrix takes a call's vector.
 *
 * Logits come as flat rows of *columns*: the first model's waypoints, then the second's, and so on.
 * A model's logits are the same alone and in company. A scorer is read-only, so threads may share
 * it, and it keeps no pointer to the models.
 */
#pragma once

#include "syzencoder/model/reach.h"
#include "syzencoder/syz/features.h"

enum { SCORER_MOST_MODELS = 64 };

struct scorer;

/* The models that have an encoder term must share the encoder. */
struct scorer *scorer_new(const struct reach_model *const *models, size_t count, struct error *err);
void scorer_free(struct scorer *scorer);

size_t scorer_columns(const struct scorer *scorer);
size_t scorer_bytes(const struct scorer *scorer);

/* The length of a call's vector, or 0 if no model needs the encoder. */
size_t scorer_width(const struct scorer *scorer);

/*
 * Fills one call's `logits`, [columns]. A NULL `vector` leaves out the encoder's term. Returns the
 * models that know the call's name, with bit `i` for model `i`. The others must not skip it.
 */
uint64_t scorer_call(const struct scorer *scorer, double *logits, const uint64_t *features,
                     size_t feature_count, const float *vector);

/* Adds the encoder's term to a call's logits, for a vector that comes later than the features. */
void scorer_add_vector(const struct scorer *scorer, double *logits, const float *vector);

/* What one feature adds to a call's logits, weighted by `gains`, [columns], and summed. */
double scorer_feature_term(const struct scorer *scorer, uint64_t feature, const double *gains);

/* Fills a program's `logits`, [columns], from `call_logits`, [calls][columns]. */
void scorer_pool(const struct scorer *scorer, double *logits, const double *call_logits,
                 size_t calls);
