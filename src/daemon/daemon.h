#pragma once

#include "settings.h"

/* Each is NULL if there is no such key. */
struct keys {
    char *api;
    char *admin;
};

/* Call process_finish() last of all, after a failure too. */
bool process_prepare(struct error *err);
void process_finish(void);

struct http_settings daemon_http_settings(const struct settings *settings, const struct keys *keys);

/* Listens, loads the model and serves, until a signal stops it or it fails to start. */
bool daemon_run(const struct settings *settings, const struct keys *keys, struct error *err);
