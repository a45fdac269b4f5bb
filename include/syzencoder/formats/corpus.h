/*
 * syzkaller's corpus.db, and a writer of one that a manager loads as its own.
 *
 * It is little-endian. The header is u32 magic, u32 version and, in version 2, a u64 user version.
 * A record is u32 magic, u32 key size, the key, a u64 sequence number and, unless that deletes the
 * key, a u32 size and that many bytes of raw DEFLATE.
 */
#pragma once

#include "syzencoder/base/hash.h"

#define CORPUS_FILE_MAGIC   0x000baddb
#define CORPUS_RECORD_MAGIC 0x0fee1bad
#define CORPUS_DELETED      UINT64_MAX

/* Today's user version. A manager minimises or smashes again the programs of a lower one. */
enum { CORPUS_USER_VERSION = 5 };

enum { CORPUS_KEY_SIZE = 40 };

/* A manager's key for a program: the SHA-1 of its text, in hexadecimal. */
void corpus_make_key(char key[CORPUS_KEY_SIZE + 1], const struct buffer *text);

/* A zeroed struct is empty. */
struct corpus_writer {
    struct buffer file;
    struct hash_index keys; /* its `count` is the number of programs */
    uint64_t user_version;  /* the lowest of theirs */
};

/* `seed` is from traits_find(), of a program that is not unfit. A second copy adds nothing. */
bool corpus_add(struct corpus_writer *writer, const struct buffer *seed, uint64_t user_version,
                struct error *err);

/* Replaces `path` atomically, unless there is no program. Warns of `unfit` ones left out. */
bool corpus_save(struct corpus_writer *writer, const char *path, size_t unfit, struct error *err);

void corpus_release(struct corpus_writer *writer);

/* Whether the name ends in .db. `path` may be NULL. */
bool corpus_is_path(const char *path);
