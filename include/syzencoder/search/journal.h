/*
 * OUT.state says what made an output and which programs it holds. Its first line is
 * {"format": "syzencoder-state", "version": 1, "settings": {...}}, and each further one is an entry
 * for the result at the same position. Version 2 has a "form" in its settings; version 1 means
 * text.
 */
#pragma once

#include "syzencoder/base/error.h"

#include <jansson.h>
#include <stdint.h>
#include <stdio.h>

#define JOURNAL_SUFFIX ".state"

/* A program, by the first 64 bits of two SHA-256 digests. */
struct journal_key {
    uint64_t id;
    uint64_t text;
};

struct journal_entry {
    struct journal_key key;
    uint32_t checksum; /* the CRC-32 of the result as it was written */
};

struct journal_key journal_key_of(const char *id, const char *text, size_t size);

uint32_t journal_checksum(const char *line, size_t size, const float *row, size_t row_size);

/* Replaces the file with one that has no entries. */
bool journal_create(const char *path, json_t *settings, struct error *err);

/* Reads the first line, and returns a new reference to its settings. */
json_t *journal_read_settings(FILE *file, const char *path, struct error *err);

/* Reads the first line. It is ERROR_INVALID if any of `settings` was different then. */
bool journal_check(FILE *file, const char *path, json_t *settings, struct error *err);

/* False at the end, and at an entry that a crash left incomplete. */
bool journal_read(FILE *file, struct journal_entry *entry);

bool journal_write(int fd, const char *path, struct journal_entry entry, struct error *err);

/* The programs that an output already holds. A zeroed struct is empty. */
struct journal_set {
    struct journal_member *members;
    size_t count, capacity;
    size_t unclaimed;
};

enum journal_match {
    JOURNAL_NEW,
    JOURNAL_SAVED,
    JOURNAL_CHANGED, /* the id was saved with another text */
};

bool journal_set_add(struct journal_set *set, struct journal_key key, struct error *err);

/* Comes after the last addition and before the first claim. */
void journal_set_sort(struct journal_set *set);

/* A key is JOURNAL_SAVED as many times as it was added. */
enum journal_match journal_set_claim(struct journal_set *set, struct journal_key key);

void journal_set_release(struct journal_set *set);
