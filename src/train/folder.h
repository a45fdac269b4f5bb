/* The model folder that pretraining writes, with the config and tokenizer that go in it. */
#pragma once

#include "parameters.h"

#include "syzencoder/train/train.h"

/* The files beside the weights. */
enum folder_text { TEXT_TOKENIZER, TEXT_CONFIG, TEXT_TOKENIZER_CONFIG, FOLDER_TEXTS };

/* A zeroed struct is empty. */
struct folder {
    const char *path;
    char *weights_path;
    struct buffer texts[FOLDER_TEXTS];
    struct tokenizer *tokenizer;
    struct model_config config;
};

/* These two settle what the folder will hold, and write nothing. */
bool folder_plan_new(struct folder *folder, const char *path, const struct new_model *shape,
                     size_t max_tokens, struct error *err);
bool folder_plan_like(struct folder *folder, const char *path, const char *source,
                      struct error *err);

void folder_release(struct folder *folder);

/* Fails if publishing would replace any file with another. Sets `*done` if `run` finished here. */
bool folder_check_vacant(const struct folder *folder, const char *run, bool *done,
                         struct error *err);

/* `run` is NULL until it has finished. */
bool folder_publish(const struct folder *folder, const struct parameters *parameters,
                    const char *run, struct error *err);
