#pragma once

#include "keys.h"

/* Listens, loads the model and serves, until a signal stops it or it fails to start. */
bool daemon_run(const struct settings *settings, const struct keys *keys, struct error *err);
