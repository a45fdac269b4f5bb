/*
 * Focus areas for a manager, from the targets down to their files. A manager mutates the programs
 * of an area as often as its weight says, and passes over an area that no program has reached. So
 * steep weights make each rung the fallback of the one above.
 */
#pragma once

#include "syzencoder/steer/selection.h"

enum rung { RUNG_TARGETS, RUNG_APPROACH, RUNG_FILES, RUNGS };

/* A zeroed struct is empty. */
struct ladder {
    struct strings rungs[RUNGS]; /* the names of functions, and in the last of files */
    struct strings common;       /* targets that most programs reach, which are left out */
};

bool ladder_build(struct ladder *ladder, const struct selection *selection, struct error *err);
void ladder_release(struct ladder *ladder);

/* A new array for experimental.focus_areas, or NULL. */
json_t *ladder_areas(const struct ladder *ladder);

/* Appends it for a reader, with the calls through which the picks may reach their targets. */
bool ladder_describe(struct buffer *out, const struct ladder *ladder,
                     const struct selection *selection, struct error *err);
