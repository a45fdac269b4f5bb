/* A Hugging Face model folder, opened and checked. The weights stay in their file until read. */
#pragma once

#include "syzencoder/base/file.h"
#include "syzencoder/model/weights.h"
#include "syzencoder/tokenizer/tokenizer.h"

#include <pthread.h>

#define MODEL_WEIGHTS "model.safetensors"

struct model {
    char *name, *folder;
    struct model_config config;
    struct tokenizer *tokenizer;
    struct safetensors *file;
    struct weights weights;
    size_t default_tokens; /* read when nothing says how many; at most config.max_tokens */
    bool normalizes;       /* its mean vectors have unit length */

    pthread_mutex_t fingerprint_lock;
    char fingerprint[DIGEST_HEX_SIZE]; /* empty until model_fingerprint() */
};

/* `name` is the model's name in replies. */
struct model *model_open(const char *folder, const char *name, struct error *err);
void model_free(struct model *model);

/* Whether it came with an MLM head whose output weights are tied to its embeddings. */
bool model_has_mlm_head(const struct model *model);

/* The token that hides another from such a head. */
bool model_find_mask(uint32_t *id, const struct tokenizer *tokenizer, struct error *err);

/* The safetensors_digest() of its weights in hexadecimal. The first use reads the whole file. */
const char *model_fingerprint(struct model *model, struct error *err);
