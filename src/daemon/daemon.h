#pragma once

#include "keys.h"

struct http_settings daemon_http_settings(const struct settings *settings, const struct keys *keys);

/* Listens, loads the model and serves, until a signal stops it or it fails to start. */
bool daemon_run(const struct settings *settings, const struct keys *keys, struct error *err);
