/*
 * Byte-level BPE that gives the ids of Hugging Face's `tokenizers`. A loaded tokenizer is
 * read-only: any number of threads may use it at once.
 */
#pragma once

#include "syzencoder/base/buffer.h"
#include "syzencoder/base/span.h"

#include <jansson.h>
#include <stdint.h>

struct tokenizer;

/*
 * A zeroed struct is empty. A token's offsets run from its first byte to its last. Bytes that were
 * dropped, removed by a Split or stripped by an added token may lie between tokens.
 */
struct tokens {
    uint32_t *ids;
    struct span *offsets; /* byte ranges in the text; empty for the post-processor's tokens */
    size_t count;
    size_t capacity;
    size_t leading;       /* tokens that the post-processor put before the text's own */
    size_t trailing;      /* and after them */
    bool truncated;       /* the text has more tokens than these */
    size_t dropped;       /* bytes among those read that the vocabulary has no token for */
    size_t first_dropped; /* the offset of the first of them */
};

struct tokenizer *tokenizer_load(const char *path, struct error *err);
struct tokenizer *tokenizer_parse(const char *json, size_t size, struct error *err);
void tokenizer_free(struct tokenizer *tokenizer);

/* Its tokenizer.json, less the member "model". */
const json_t *tokenizer_settings(const struct tokenizer *tokenizer);

bool tokenizer_adds_prefix_space(const struct tokenizer *tokenizer);

/* One more than the largest id. */
size_t tokenizer_size(const struct tokenizer *tokenizer);

/* How many tokens the post-processor adds to every text. */
size_t tokenizer_overhead(const struct tokenizer *tokenizer);

/*
 * Replaces the contents of `out` with at most `limit` tokens, the post-processor's included.
 * `limit` must exceed the overhead; SIZE_MAX means all. Work stops after the word that passes the
 * limit. `text` may hold any bytes. `out` is the caller's to release, after a failure too.
 */
bool tokenizer_encode(const struct tokenizer *tokenizer, struct tokens *out, const char *text,
                      size_t size, size_t limit, struct error *err);

bool tokens_append(struct tokens *tokens, uint32_t id, struct span offsets, struct error *err);
void tokens_release(struct tokens *tokens);

/* The token as the vocabulary spells it, in UTF-8, or NULL if there is no such id. */
const char *tokenizer_piece(const struct tokenizer *tokenizer, uint32_t id);

bool tokenizer_is_special(const struct tokenizer *tokenizer, uint32_t id);

/*
 * Appends the bytes that `ids` stand for, which need not be UTF-8. Special tokens are spelled out
 * unless `skip_special`. An unknown id is ERROR_INVALID.
 */
bool tokenizer_decode(const struct tokenizer *tokenizer, struct buffer *out, const uint32_t *ids,
                      size_t count, bool skip_special, struct error *err);
