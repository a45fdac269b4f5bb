/* The patterns in tokenizer.json are written for Oniguruma. We run them on PCRE2. */
#pragma once

#include "syzencoder/base/buffer.h"

/*
 * Appends a pattern that means to PCRE2, in multi-line UTF mode, what `source` means to Oniguruma.
 * Syntax that the two read differently and that has no translation here is ERROR_INVALID.
 */
bool dialect_translate(struct buffer *out, const char *source, struct error *err);
