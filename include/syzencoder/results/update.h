/*
 * Makes a store follow its input. A result depends only on the text, so whatever was saved with a
 * program's text serves, under any name. What is missing is appended as in any run, and only then
 * is the store replaced. So an update that is stopped loses nothing.
 */
#pragma once

#include "syzencoder/results/entry.h"
#include "syzencoder/results/store.h"

/* Set `store`, which is open and has a journal, and zero the rest. */
struct update {
    struct store *store;
    struct entries programs; /* the input's, in order */
    struct hash_index texts;
    struct update_result *results; /* [texts.count] */
    size_t capacity;
    size_t rows, lines_size; /* of the store, as far as it is listed */
    struct saved_line line;
};

/* Release the update after a failure too. */
bool update_start(struct update *update, struct error *err);

/* Notes the input's next program. Unless it is `*saved`, the caller appends its result. */
bool update_add(struct update *update, const struct entry *entry, bool *saved, struct error *err);

/* Replaces the store with the one that a first run would write. It can then only be released. */
bool update_finish(struct update *update, struct error *err);

void update_release(struct update *update);
