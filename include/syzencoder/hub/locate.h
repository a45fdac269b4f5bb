/* From what --model says to a folder. */
#pragma once

#include "syzencoder/hub/hub.h"

/* Ends with NULL. */
extern const char *const bundled_models[];

/* hub_locate(), which also knows the bundled models. A folder of such a name comes first. */
char *model_locate(const char *model, const char *revision, const atomic_bool *stop,
                   struct error *err);

/*
 * Looks among the bundled models, and then in the cache, for weights whose SHA-256 is
 * `fingerprint`. If there are some, sets `*model`, and `*revision` for a cached one, to what
 * model_locate() takes; the caller frees them. Finding none is no error. Nothing is downloaded.
 */
bool model_find(const char *fingerprint, char **model, char **revision, struct error *err);
