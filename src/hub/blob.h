/* A file's bytes in the cache. They get their name, their checksum, only once they match it. */
#pragma once

#include "cache.h"
#include "client.h"

/* Downloads the file unless a sound copy is there. Gives it a checksum if the hub gave none. */
bool hub_blob_obtain(const struct hub_cache *cache, struct hub_client *client,
                     struct hub_file *file, const atomic_bool *stop, struct error *err);
