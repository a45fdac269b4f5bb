/* Writes a corpus.db that a syz-manager loads as its own. */
#pragma once

#include "syzencoder/base/buffer.h"

enum { CORPUS_KEY_SIZE = 2 * 20 + 1 };

/* Appends what a manager can parse of a program's source: its calls, each on a line. */
bool corpus_text_of(struct buffer *text, const char *source, size_t size, struct error *err);

/* A manager's key for a text: its SHA-1 in hexadecimal. */
void corpus_key_of(char key[CORPUS_KEY_SIZE], const char *text, size_t size);

/* Appends a program's record to `file`, after the header if the file is empty. */
bool corpus_add(struct buffer *file, const char *text, size_t size, struct error *err);

/* Replaces `path` atomically. A file without records is an empty database. */
bool corpus_save(const struct buffer *file, const char *path, struct error *err);

/* Whether the name ends in .db. `path` may be NULL. */
bool corpus_is_path(const char *path);
