/* The model folder that pretraining writes, with the config and tokenizer that go in it. */
#pragma once

#include "parameters.h"

#include "syzencoder/train/train.h"

/* A zeroed struct is empty. */
struct folder {
    const char *path;
    char *weights_path;
    struct buffer tokenizer_text, config_text;
    struct tokenizer *tokenizer;
    struct model_config config;
};

/* These two settle what the folder will hold, and write nothing. */
bool folder_plan_new(struct folder *folder, const char *path, const struct new_model *shape,
                     size_t max_tokens, struct error *err);
bool folder_plan_like(struct folder *folder, const char *path, const char *source,
                      struct error *err);

void folder_release(struct folder *folder);

/* Fails if publishing would replace a model or a tokenizer. Sets `*done` if `run` made that model.
 */
bool folder_check_vacant(const struct folder *folder, const char *run, bool *done,
                         struct error *err);

bool folder_publish(const struct folder *folder, const struct parameters *parameters,
                    const char *run, struct error *err);
