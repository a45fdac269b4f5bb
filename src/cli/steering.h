/* What select and focus share: their flags for targets and coverage. */
#pragma once

#include "session.h"
#include "syzencoder/steer/selection.h"

extern struct steering_settings {
    struct option_list wanted, known;
    size_t top;
} steering_settings;

extern const struct option_spec steering_options[];

/* clang-format off */
#define STEERING_GROUP {"Targets", steering_options, &steering_settings}
#define STEERING_GROUPS \
    SESSION_OUTPUT_GROUP, INPUTS_GROUP, SESSION_MODEL_GROUP, SESSION_COMPUTE_GROUP
/* clang-format on */

/* Fails if `path` exists, and is something that the command reads or lies in such a folder. */
bool steering_check_output(const char *path, struct operands inputs, struct error *err);

/* That, and that the file may be replaced. */
bool steering_may_write(const char *path, struct operands inputs, struct error *err);

/* selection_make() with those flags. */
bool steering_select(struct selection *selection, struct operands inputs, struct error *err);
