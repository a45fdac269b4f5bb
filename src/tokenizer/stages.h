/* What a tokenizer is made of, in the order that text passes through. */
#pragma once

#include "added.h"
#include "bpe.h"
#include "frame.h"
#include "pretokenizer.h"

#include "syzencoder/tokenizer/tokenizer.h"

struct tokenizer {
    struct vocabulary vocabulary;
    struct added_tokens *added;
    struct pretokenizer *pretokenizer;
    struct bpe bpe;
    struct frame frame;
};
