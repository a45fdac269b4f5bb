/*
 * Reads programs, keeps enough of them in the engine to use every core, and hands on the results
 * in the order of the input. A program that fails is reported and counted in the session.
 */
#pragma once

#include "session.h"
#include "syzencoder/formats/reader.h"
#include "syzencoder/results/update.h"

struct pipeline_result {
    json_t *origin;   /* see pipeline_origin_of() */
    struct text text; /* as it was read, if the consumer wants it */
    struct journal_key key;
    const struct query *query; /* finished, with this one program */
};

struct pipeline_consumer {
    /* A failure ends the run. */
    bool (*take)(void *data, const struct pipeline_result *result, struct error *err);

    /* May be NULL. Gets a record that holds no program, which is a fault unless it is `*used`. */
    bool (*take_record)(void *data, const struct reader_item *item, bool *used, struct error *err);

    void *data;
    struct store *store;   /* may be NULL; the programs that it already holds are skipped */
    struct update *update; /* of that store, if it is to follow the input */
    bool wants_text;
    bool warns_of_cuts; /* as its output has no place to say what was truncated */
};

/* Ctrl-C is ERROR_CANCELLED. */
bool pipeline_run(struct session *session, struct operands inputs,
                  const struct pipeline_consumer *consumer, struct error *err);

/*
 * A new object of what a result's line starts with: "id", a string or the integer that a record
 * had; "source"; and a crash's "title". NULL if memory is out.
 */
json_t *pipeline_origin_of(const struct reader_item *item);
