/* From what --model says to a folder. */
#pragma once

#include "syzencoder/hub/hub.h"

#define BUNDLED_MODEL "mini"

/* hub_locate(), which also knows the bundled model. A folder of that name comes first. */
char *model_locate(const char *model, const char *revision, const atomic_bool *stop,
                   struct error *err);
