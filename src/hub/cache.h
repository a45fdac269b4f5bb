/*
 * One model's part of the Hugging Face cache:
 *
 *     models--ORG--NAME/blobs/CHECKSUM          the bytes
 *     models--ORG--NAME/snapshots/COMMIT/FILE   a link to them
 *     models--ORG--NAME/refs/REVISION           the commit that a branch or tag stood for
 *
 * They are written in that order, so a reader needs no lock, and no right to write.
 */
#pragma once

#include "syzencoder/base/error.h"

#include <jansson.h>
#include <limits.h>
#include <string.h>

#define HUB_WEIGHTS     "model.safetensors"
#define HUB_SHARD_INDEX HUB_WEIGHTS ".index.json"

/* Names and revisions are no longer than this, so every path in the cache fits in PATH_MAX. */
enum { HUB_LONGEST_NAME = 200 };

enum { HUB_SHA1_DIGITS = 40, HUB_SHA256_DIGITS = 64 };

/* Commits and checksums become paths, so only hexadecimal digits are accepted. */
static inline bool hub_is_hash(const char *text, size_t digits)
{
    return strspn(text, "0123456789abcdef") == digits && !text[digits];
}

/* Whether `text` is up to `most` words with slashes between, safe in a path and in a URL. */
bool hub_is_words(const char *text, size_t most);

struct snapshot {
    const char *model, *revision;
    char root[PATH_MAX - 4 * HUB_LONGEST_NAME];
    char folder[sizeof "models---" + HUB_LONGEST_NAME];
    char commit[HUB_SHA1_DIGITS + 1];
};

/* Sets the root, from the environment. */
bool hub_find_cache(struct snapshot *snapshot, struct error *err);

/* Whether the cache holds all of the revision. Sets the commit if it does. */
bool snapshot_is_whole(struct snapshot *snapshot);

/* Both return `out`: the path of a name in one of the model's subfolders, or in the snapshot. */
char *snapshot_path(char out[PATH_MAX], const struct snapshot *snapshot, const char *subfolder,
                    const char *name);
char *snapshot_file(char out[PATH_MAX], const struct snapshot *snapshot, const char *name);

bool snapshot_has(const struct snapshot *snapshot, const char *name);
json_t *snapshot_json(const struct snapshot *snapshot, const char *name, struct error *err);

/* Has `fetch` get each shard that the index lists and we lack. With no `fetch`, that fails. */
bool snapshot_complete_shards(const struct snapshot *snapshot,
                              bool (*fetch)(void *data, const char *name, struct error *err),
                              void *data, struct error *err);

/* Whether `folder` holds weights whose SHA-256 is `fingerprint`. */
bool hub_has_weights(const char *folder, const char *fingerprint);

/* model_find(), among the whole snapshots in the cache. */
bool hub_cache_find(const char *fingerprint, char **model, char **revision, struct error *err);
