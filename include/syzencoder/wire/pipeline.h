/*
 * Reads programs, keeps enough of them in the engine to use every core, and hands on the results
 * in the order of the input. A program that fails is reported and counted in the session.
 */
#pragma once

#include "syzencoder/wire/session.h"

struct pipeline_result {
    struct entry *entry;       /* to keep it, set this to NULL */
    const struct query *query; /* finished, with this one program */
};

/* A failure of any of its functions ends the run. All but the first may be NULL. */
struct pipeline_consumer {
    bool (*take)(void *data, struct pipeline_result *result, struct error *err);

    /* Gets a JSON line that holds no program, which is a fault unless it is `*used`. */
    bool (*take_line)(void *data, const struct reader_item *item, bool *used, struct error *err);

    /* Sees a program as it is read, and says whether its entry is to be `marked`. */
    bool (*mark)(void *data, const struct reader_item *item);

    /* Starts the session, if that has been left until a program needs it. */
    bool (*start)(void *data, struct error *err);

    void *data;
    struct entry_wants wants;
    struct store *store;   /* the programs that it already holds are skipped */
    struct update *update; /* of that store, if it is to follow the input */
    bool warns_of_cuts;    /* as its output has no place to say what was truncated */
};

/* Ctrl-C is ERROR_CANCELLED. */
bool pipeline_run(struct session *session, struct operands inputs,
                  const struct pipeline_consumer *consumer, struct error *err);

/* Appends the result's line. A `summary` leaves the vectors out. */
void pipeline_write_line(struct buffer *line, const struct pipeline_result *result, bool summary);
