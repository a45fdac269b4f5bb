/*
 * The output of an encoder's frozen layers for each example: [tokens][hidden], or its mean,
 * [hidden], if every layer is frozen. Each is computed once, and may serve many trainers in turn.
 */
#pragma once

#include "syzencoder/train/dataset.h"

struct frozen_cache;

/* An empty cache, in memory, for the embeddings and the bottom `layers` layers. */
struct frozen_cache *frozen_cache_new(const struct model_config *config, size_t layers,
                                      struct error *err);

/*
 * Moves an empty cache to a file, so that memory holds only a batch. A file of this `identity` was
 * filled in the order of `*rest`, which is advanced past the sound examples in it. Any other is
 * emptied.
 */
bool frozen_cache_open(struct frozen_cache *cache, const char *path, const struct digest *identity,
                       struct example_iterator *rest, struct error *err);

/* A file stays. */
void frozen_cache_free(struct frozen_cache *cache);

/* In bytes, once it also holds these. */
uint64_t frozen_cache_size_with(const struct frozen_cache *cache, struct example_iterator examples);

/* Runs `encoder` on the examples that it lacks. After any failure but the callback's, only free. */
bool frozen_cache_add(struct frozen_cache *cache, const struct encoder *encoder,
                      struct example_iterator examples, struct pass_callback after_pass,
                      struct error *err);

/* Reads the examples, which it must hold, end to end into `states`. */
bool frozen_cache_read(const struct frozen_cache *cache, float *states,
                       struct example_iterator examples, struct error *err);
