/* All that a post-processor does to the ids of one text: it puts fixed tokens around them. */
#pragma once

#include "vocabulary.h"

#include <jansson.h>

#define FRAME_MAX_TOKENS 16

/* A zeroed struct adds nothing. */
struct frame {
    uint32_t ids[FRAME_MAX_TOKENS];
    size_t count;
    size_t leading; /* how many of them go before the text */
};

/* Fills a zeroed `frame` from the "post_processor" of a tokenizer.json. */
bool frame_parse(struct frame *frame, json_t *json, const struct vocabulary *vocabulary,
                 struct error *err);
