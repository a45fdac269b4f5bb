#pragma once

#include "syzencoder/hub/hub.h"

/* Names and revisions are no longer than this, so every path in the cache fits in PATH_MAX. */
enum { HUB_LONGEST_NAME = 200 };

/* Returns the folder of the model's snapshot, for the caller to free. Downloads what it lacks. */
char *hub_cache_pull(const char *model, const char *revision, const atomic_bool *stop,
                     struct error *err);
