/*
 * The output of an encoder's frozen layers for each example of a dataset: [tokens][hidden], or its
 * mean, [hidden], if every layer is frozen. It lies in a file, so that memory holds only a batch.
 */
#pragma once

#include "syzencoder/train/dataset.h"

struct frozen_cache {
    const struct model_config *config;
    size_t layers; /* at the bottom, which are frozen with the embeddings */
    const char *path;
    int fd;
    uint64_t *offsets;               /* [examples + 1]: the last is the size of the full file */
    struct example_iterator missing; /* the examples that the file still lacks */
};

/* Touches no file. `path` and the dataset must outlive it. */
struct frozen_cache *frozen_cache_new(const struct model_config *config, size_t layers,
                                      const struct dataset *dataset, const char *path,
                                      struct error *err);

/* Keeps the sound examples of a file of this `identity`, and empties any other. */
bool frozen_cache_open(struct frozen_cache *cache, const struct digest *identity,
                       struct error *err);

/* The file stays. */
void frozen_cache_free(struct frozen_cache *cache);

/* Runs `encoder` on the missing examples. After a failure, only free. */
bool frozen_cache_fill(struct frozen_cache *cache, const struct encoder *encoder,
                       struct pass_callback after_pass, struct error *err);

/* Reads the examples of a filled cache end to end into `states`. */
bool frozen_cache_read(const struct frozen_cache *cache, float *states,
                       struct example_iterator examples, struct error *err);
