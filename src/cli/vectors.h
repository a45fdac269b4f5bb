/* For the commands that compare programs: vectors from any mix of programs and saved results. */
#pragma once

#include "pipeline.h"
#include "syzencoder/search/entry.h"

/* The files that some operands stand for. */
struct file_list {
    char **paths;
    size_t count, capacity;
};

struct vectors_run;

struct vectors_consumer {
    /* Takes the entry, even if it fails. A failure ends the run. */
    bool (*take)(void *data, struct entry *entry, const float *vector, size_t width,
                 struct error *err);
    void *data;
    bool wants_calls; /* of programs; saved vectors get theirs from entries_recall() */
    bool wants_twins;
    bool wants_identity;
};

struct vectors_command {
    size_t query_operands;     /* how many of the operands are queries, and not inputs */
    const char *default_model; /* NULL for that of every command */
    bool (*work)(struct vectors_run *run, struct error *err);
};

struct vectors_run {
    struct file_list queries, inputs;
    struct backend *backend;
    const atomic_bool *interrupted;
    json_t *settings;        /* what all the vectors were made with, as a journal has it */
    struct session *session; /* NULL if every file holds saved vectors and no model is named */

    /* Private. */
    size_t width; /* 0 until it is known */
    size_t count, truncated;
};

/* Saved vectors that do not fit are refused before hours go into the other inputs. */
enum outcome vectors_run_command(const struct vectors_command *command, struct operands operands,
                                 struct error *err);

/* Entries point into the list, which lasts until the work is done. */
bool vectors_read(struct vectors_run *run, const struct file_list *files,
                  const struct vectors_consumer *consumer, struct error *err);

extern const struct option_spec vectors_embedding_options[];
