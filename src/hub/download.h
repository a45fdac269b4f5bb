/* Filling the cache from the hub. */
#pragma once

#include "cache.h"
#include "client.h"

/* Downloads what the revision's snapshot lacks, and sets its commit. */
bool hub_download(struct snapshot *snapshot, const char *model, const char *revision,
                  const atomic_bool *stop, struct error *err);

/* Puts one file that the hub has described into the snapshot, once its checksum is right. */
bool hub_blob_get(const struct snapshot *snapshot, struct hub_client *client, struct hub_file *file,
                  struct error *err);
