/* For the commands that compare programs: vectors from any mix of programs and saved results. */
#pragma once

#include "syzencoder/wire/session.h"

/* Takes the entry, even if it fails. A failure ends the run. */
typedef bool vector_taker(void *data, struct entry *entry, const float *vector, size_t width,
                          struct error *err);

/* Set the first two members, and zero the rest. */
struct vector_source {
    struct session *session;

    /* Starts the session. `saved` is the first saved results among the inputs, or NULL. */
    bool (*start)(struct session *session, const char *saved, struct error *err);

    char **paths; /* the files that the operands stand for */
    size_t path_count, capacity;
    const char *saved;
    json_t *settings;        /* what that was made with */
    size_t width;            /* 0 until it is known */
    size_t count, truncated; /* of the programs so far */
};

/* Adds the operands' files. Saved vectors that do not agree with each other are refused. */
bool vector_source_add(struct vector_source *source, struct operands operands, struct error *err);

/* Loads the model, which is otherwise left until a program needs it. It must fit what was saved. */
bool vector_source_start(struct vector_source *source, struct error *err);

/* Reads a range of the paths. The entries point into those. */
bool vector_source_read(struct vector_source *source, struct span files, struct entry_wants wants,
                        vector_taker *take, void *data, struct error *err);

/* Whether the vectors are known to be of a model that reads each call apart, as scout does. */
bool vector_source_is_by_call(const struct vector_source *source);

void vector_source_release(struct vector_source *source);
