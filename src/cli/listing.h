/* Programs as similar and cluster show them to a reader. */
#pragma once

#include "syzencoder/results/entry.h"

enum listing_format { LISTING_AUTO, LISTING_JSON, LISTING_TEXT };

/* Indexed by that enum, and ends with NULL. */
extern const char *const listing_format_names[];

/* Whether the format is text, or is auto and the output is a terminal. */
bool listing_is_wanted(enum listing_format format);

void listing_write_name(struct buffer *out, const struct origin *origin, bool with_source);

/* Ends the current line with the program's name, and adds its calls if it has its text. */
bool listing_write(struct buffer *out, const struct entry *entry, bool brief, struct error *err);
