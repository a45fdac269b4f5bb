/* Without --model, a command uses the model that made the file which it is given. */
#pragma once

#include "syzencoder/hub/hub.h"
#include "syzencoder/service/service.h"

/* As service_model_options, but --model stays NULL until model_choose_or(). */
extern const struct option_spec model_choice_options[];

/*
 * Sets the model, unless the user has: to the one that `classifier` or else the saved results at
 * `store` were made with, if it is bundled or cached, and otherwise to `usual`. Either path
 * may be NULL. A file that is bad is left for its reader to report.
 */
bool model_choose_or(struct service_settings *settings, const char *classifier, const char *store,
                     const char *usual, struct error *err);
