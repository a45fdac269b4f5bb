/* From what --model says to a folder. */
#pragma once

#include "syzencoder/base/error.h"
#include "syzencoder/hub/hub.h"

#include <stdatomic.h>

/* Ends with NULL. */
extern const char *const bundled_models[];

/*
 * Returns the folder that holds `model`, for the caller to free: a folder of that name, a bundled
 * model, or else a snapshot in the cache, downloaded first if it is not there.
 *
 * A NULL `revision` means the pinned one for the default model and "main" for any other. Setting
 * `*stop`, which may be NULL, ends a download within a second with ERROR_CANCELLED.
 */
char *model_locate(const char *model, const char *revision, const atomic_bool *stop,
                   struct error *err);

/*
 * Looks among the bundled models, and then in the cache, for weights whose SHA-256 is
 * `fingerprint`. If there are some, sets `*model`, and `*revision` for a cached one, to what
 * model_locate() takes; the caller frees them. Finding none is no error. Nothing is downloaded.
 */
bool model_find(const char *fingerprint, char **model, char **revision, struct error *err);
