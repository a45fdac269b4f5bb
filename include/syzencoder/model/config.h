/* A Hugging Face config.json for BERT or RoBERTa. */
#pragma once

#include "syzencoder/syz/form.h"

#include <stddef.h>
#include <stdint.h>

enum architecture { ARCHITECTURE_BERT, ARCHITECTURE_ROBERTA };

/* As config.json spells them. Indexed by architecture, and ends with NULL. */
extern const char *const architecture_names[];

struct model_config {
    enum architecture architecture;
    size_t vocabulary;
    size_t hidden;
    size_t intermediate;
    size_t layers;
    size_t heads;
    size_t token_types;
    size_t positions;      /* rows of the position table */
    size_t first_position; /* RoBERTa keeps the row before it for its padding token */
    size_t max_tokens;
    float epsilon;
    enum form form; /* that it was trained on: `syzencoder_form` */

    /* Only training reads these, and checks them. */
    size_t pad_token; /* whose embedding is not trained; SIZE_MAX if there is none */
    double hidden_dropout, attention_dropout;
    bool untied; /* the MLM head has output weights of its own */
};

bool model_config_parse(struct model_config *config, const char *json, size_t size,
                        struct error *err);
