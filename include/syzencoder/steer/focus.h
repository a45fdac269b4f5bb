/* The folder that `focus` writes, which is also the focused manager's working folder. */
#pragma once

#include "syzencoder/base/file.h"
#include "syzencoder/steer/ladder.h"

enum focus_file { FOCUS_CORPUS, FOCUS_AREAS, FOCUS_MANAGER_CONFIG };

struct file_path focus_path(const char *folder, enum focus_file file);

/* `config` may be NULL. Otherwise it is changed, and saved too. */
bool focus_save(const char *folder, const struct selection *selection, const struct ladder *ladder,
                struct manager_config *config, struct error *err);
