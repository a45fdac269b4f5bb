/* Splits an input's tokens into what the encoder reads at once. */
#pragma once

#include "syzencoder/input/input.h"

/* How many tokens it takes to place every window that the options allow. */
size_t windows_token_limit(const struct input_options *options, size_t overhead);

/* Gives each window its range of tokens, from the input's tokens and calls. */
bool windows_place(struct input *input, const struct input_options *options, struct error *err);

/* Gives each window its ids. */
bool windows_fill(struct input *input, struct error *err);
