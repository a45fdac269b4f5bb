/*
 * The output of an encoder's frozen layers for each example of a dataset: [tokens][hidden], or its
 * mean, [hidden], if every layer is frozen. It lies in a file, so that memory holds only a batch.
 */
#pragma once

#include "dataset.h"

/* A zeroed struct is closed. */
struct frozen_cache {
    const struct model_config *config; /* the caller sets these four */
    size_t layers;                     /* at the bottom, which are frozen with the embeddings */
    struct examples examples;          /* all of the dataset's */
    struct file_path path;

    int fd;
    uint64_t *offsets; /* [examples + 1]: the last is the size of the full file */
    size_t stored;     /* how many examples the file has */
};

/* Keeps the sound examples of a file of this `identity`, and empties any other. */
bool frozen_cache_open(struct frozen_cache *cache, const struct digest *identity,
                       struct error *err);

/* After a failure too. The file stays. */
void frozen_cache_close(struct frozen_cache *cache);

/* Runs `encoder` on the missing examples. After a failure, only close. */
bool frozen_cache_fill(struct frozen_cache *cache, const struct encoder *encoder,
                       struct pass_callback after_pass, struct error *err);

/* Reads the examples of a filled cache end to end into `states`. */
bool frozen_cache_read(const struct frozen_cache *cache, float *states, struct examples examples,
                       struct error *err);
