/* Models by name from the Hugging Face hub, kept in the cache that Hugging Face's own tools use. */
#pragma once

#include "syzencoder/base/error.h"

#include <stdatomic.h>

#define HUB_DEFAULT_MODEL    "zzra1n/SyzEncoder"
#define HUB_DEFAULT_REVISION "6140b0b46c81bb6428458fde5fd800a0e4a0687d"

/*
 * Returns the folder that holds `model`, for the caller to free: `model` itself if it is a folder,
 * else a snapshot in the cache, downloaded first if it is not there.
 *
 * A NULL `revision` means the pinned one for the default model and "main" for any other. Setting
 * `*stop`, which may be NULL, ends a download within a second with ERROR_CANCELLED.
 */
char *hub_locate(const char *model, const char *revision, const atomic_bool *stop,
                 struct error *err);
