#pragma once

#include "syzencoder/hub/hub.h"

#include <stddef.h>

/* Names and revisions are no longer than this, so every path in the cache fits in PATH_MAX. */
enum { HUB_LONGEST_NAME = 200 };

/* Whether `path` is a file whose SHA-256 is `fingerprint`. */
bool hub_file_has_digest(const char *path, const char *fingerprint);

/* model_find(), among the whole snapshots in the cache. */
bool hub_cache_find(const char *fingerprint, char **model, char **revision, struct error *err);

/* Whether `text` is up to `most` words with slashes between, safe in a path and in a URL. */
bool hub_is_words(const char *text, size_t most);

/* Returns the folder of the model's snapshot, for the caller to free. Downloads what it lacks. */
char *hub_cache_pull(const char *model, const char *revision, const atomic_bool *stop,
                     struct error *err);
