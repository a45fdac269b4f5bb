/* A syz-manager's configuration, and the copy of it that runs a focus. */
#pragma once

#include "syzencoder/base/json.h"
#include "syzencoder/reach/enabled_calls.h"

/* A zeroed struct is empty. */
struct manager_config {
    json_t *root;
    bool is_private; /* others may not read its file, which may hold keys */
    bool narrows;    /* set by the caller: the focus is to enable only the calls that it needs */
};

bool manager_config_read(struct manager_config *config, const char *path, struct error *err);
void manager_config_release(struct manager_config *config);

bool manager_config_disables(const struct manager_config *config, const char *call);

/*
 * Makes it work in `folder`, with these areas. If it lists the enabled calls, they gain those of
 * `seeds` and their makers. If it narrows them, it lists only those.
 */
bool manager_config_focus(struct manager_config *config, const char *folder, json_t *areas,
                          struct enabled_calls *seeds, struct error *err);

/* Replaces `path` with indented JSON. */
bool manager_config_save(const json_t *root, const char *path, bool is_private, struct error *err);
