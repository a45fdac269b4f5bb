/* Added tokens: literal strings that are cut out before the text is split into words. */
#pragma once

#include "pattern.h"
#include "vocabulary.h"

#include <jansson.h>

struct added_tokens;

/* One thread's search. `matcher` starts zeroed. False from a handler stops it. */
struct added_search {
    const struct added_tokens *tokens;
    bool (*take_text)(void *context, struct segment text);
    bool (*take_token)(void *context, uint32_t id, struct span offsets);
    void *context;
    struct error *err;
    struct matcher matcher;
};

/* `json`, a file's "added_tokens", must outlive them. Those that `vocabulary` lacks join it. */
struct added_tokens *added_tokens_new(json_t *json, struct vocabulary *vocabulary,
                                      struct error *err);
void added_tokens_free(struct added_tokens *tokens);

/*
 * Hands over the added tokens in `text` and the text between them, in order, less the blanks that
 * tokens strip. Returns false on failure or when told to stop.
 */
bool added_search_run(struct added_search *search, struct segment text);

void added_search_release(struct added_search *search);
