/*
 * The tokens of calls in FORM_CALLS, for one tokenizer. A call's form holds its text and that of
 * its makers, so a mutant is tokenized only where it differs from its parent. Safe from any thread.
 */
#pragma once

#include "syzencoder/tokenizer/tokenizer.h"

struct call_cache;

struct call_cache *call_cache_new(size_t bytes, struct error *err);
void call_cache_free(struct call_cache *cache);

/* As tokenizer_encode(), but `out` may get empty offsets, and `truncated` says nothing. */
bool call_cache_encode(struct call_cache *cache, const struct tokenizer *tokenizer,
                       struct tokens *out, const char *text, size_t size, size_t limit,
                       struct error *err);
