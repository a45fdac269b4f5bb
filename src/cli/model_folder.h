/* The model folder that pretraining writes, with the config and tokenizer that go in it. */
#pragma once

#include "syzencoder/train/trainer.h"

/* What a model is trained to predict. */
enum model_objective { OBJECTIVE_MLM, OBJECTIVE_COVERAGE };

/* A new model's shape. Zeros are those of the bundled model for the objective. */
struct new_model {
    char *tokenizer; /* a tokenizer.json; NULL for the folder's own, or else the bundled one */
    size_t layers, hidden, heads, intermediate;
};

/* The files beside the weights. */
enum folder_text { TEXT_TOKENIZER, TEXT_CONFIG, TEXT_TOKENIZER_CONFIG, FOLDER_TEXTS };

/* A zeroed struct is empty. */
struct model_folder {
    const char *path; /* the caller sets these three first */
    enum model_objective objective;
    enum tristate canonical;

    char *weights_path;
    struct buffer texts[FOLDER_TEXTS];
    struct tokenizer *tokenizer;
    struct model_config config;
};

/* These two settle what the folder will hold, and write nothing. */
bool model_folder_plan_new(struct model_folder *folder, const struct new_model *shape,
                           size_t max_tokens, struct error *err);
bool model_folder_plan_like(struct model_folder *folder, const char *source, struct error *err);

void model_folder_release(struct model_folder *folder);

/* Fails if publishing would replace any file with another. Sets `*done` if `run` finished here. */
bool model_folder_check_vacant(const struct model_folder *folder, const char *run, bool *done,
                               struct error *err);

/* Writes the best weights. `run` marks them as that run's result, and is NULL until it ends. Takes
 * `head`, an object with the head's metadata. */
bool model_folder_publish(const struct model_folder *folder, const struct trainer *trainer,
                          const char *run, json_t *head, struct error *err);
