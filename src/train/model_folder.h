/* The model folder that pretraining writes, with the config and tokenizer that go in it. */
#pragma once

#include "trainer.h"

/* The files beside the weights. */
enum folder_text { TEXT_TOKENIZER, TEXT_CONFIG, TEXT_TOKENIZER_CONFIG, FOLDER_TEXTS };

/* A zeroed struct is empty. */
struct model_folder {
    const char *path; /* the caller sets these three first */
    enum model_objective objective;
    enum tristate canonical;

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

/* Writes the best weights, with any `head`. `run` is NULL until they are that run's result. */
bool model_folder_publish(const struct model_folder *folder, const struct trainer *trainer,
                          const char *run, const struct coverage_head *head, struct error *err);
