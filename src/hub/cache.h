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

#include "file.h"
#include "syzencoder/base/error.h"

#include <limits.h>
#include <stdatomic.h>

/* Names and revisions are no longer than this, so every path below fits in PATH_MAX. */
enum { HUB_LONGEST_NAME = 200 };

struct hub_cache {
    char root[PATH_MAX - 4 * HUB_LONGEST_NAME];
    char folder[sizeof "models---" + HUB_LONGEST_NAME];
};

/* Works out the paths from the environment, and touches nothing. */
bool hub_cache_init(struct hub_cache *cache, const char *model, struct error *err);

/* False if the cache does not know what commit `revision` stands for. */
bool hub_cache_resolve(const struct hub_cache *cache, const char *revision,
                       char commit[HUB_SHA1_DIGITS + 1]);

bool hub_cache_has(const struct hub_cache *cache, const char *commit, const char *name);

/* For the caller to free. */
char *hub_cache_snapshot(const struct hub_cache *cache, const char *commit, struct error *err);

void hub_cache_blob_path(char out[PATH_MAX], const struct hub_cache *cache, const char *name,
                         const char *suffix);

/* Waits to be the only writer, as what follows needs. Returns a descriptor to close, or -1. */
int hub_cache_lock(const struct hub_cache *cache, const atomic_bool *stop, struct error *err);

bool hub_cache_make_folders(const struct hub_cache *cache, const char *commit, struct error *err);

bool hub_cache_link(const struct hub_cache *cache, const char *commit, const struct hub_file *file,
                    struct error *err);

bool hub_cache_set_ref(const struct hub_cache *cache, const char *revision, const char *commit,
                       struct error *err);
