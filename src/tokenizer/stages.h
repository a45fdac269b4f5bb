/* What a tokenizer is made of, in the order that text passes through. */
#pragma once

#include "bpe.h"
#include "splitter.h"

#include "syzencoder/tokenizer/tokenizer.h"

enum { FRAME_MAX_TOKENS = 16 };

/* All that a post-processor does to one text: it puts fixed tokens, such as [CLS], around it. */
struct frame {
    uint32_t ids[FRAME_MAX_TOKENS];
    size_t count;
    size_t leading; /* how many of them go before the text */
    bool has_text;  /* the post-processor has placed it */
};

struct tokenizer {
    struct vocabulary vocabulary;
    struct added_tokens *added;
    struct pretokenizer *pretokenizer;
    struct bpe bpe;
    struct frame frame;
    json_t *settings;
};
