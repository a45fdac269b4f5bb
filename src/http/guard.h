/* Who may use the server. A header that was not sent is NULL. */
#pragma once

#include "syzencoder/base/listener.h"
#include "syzencoder/http/server.h"

/* Refuses settings that would open the server to more people than was meant. */
bool http_guard_settings(const struct http_settings *settings, const struct listener *listener,
                         struct error *err);

/* Refuses what a browser sends on behalf of a foreign page. */
bool http_guard_browser(const struct http_settings *settings, enum listener_scope scope,
                        const char *host, const char *origin, struct error *err);

bool http_guard_key(const struct http_settings *settings, enum http_access access,
                    const char *authorization, struct error *err);
