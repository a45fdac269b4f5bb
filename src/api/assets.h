/* The files of data/ that are built into the program. */
#pragma once

#include "syzencoder/http/server.h"

struct asset;
extern const struct asset page_asset;
extern const struct asset openapi_asset;

/* Serves the asset that is the route's `data`. */
void asset_serve(struct http_request *request, void *context);
