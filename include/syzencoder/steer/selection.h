/* Chooses programs from a pool: for a set of targets, or to keep all that the pool reaches. */
#pragma once

#include "syzencoder/reach/predictor.h"
#include "syzencoder/reach/target_set.h"
#include "syzencoder/steer/pool.h"

enum { AIM_MOST_NEIGHBOURS = 8, SELECTION_USUAL_QUOTA = 10 };

/* From this chance on, a program is likely to reach a target. */
#define SELECTION_LIKELY 0.5F

/* A reached function that lies near a target, so that a program for it may do for the target. */
struct neighbour_function {
    uint32_t id;      /* in the pool's table */
    float weight;     /* a target's add up to 1 */
    uint32_t subject; /* private */
};

/* What was found out about a target. */
struct aim {
    const struct code_target *target;
    struct buffer positives; /* a struct reach_positive for each observation that reached it */
    struct neighbour_function neighbours[AIM_MOST_NEIGHBOURS];
    size_t neighbour_count;
    struct prediction *matches; /* choosable programs that are not hopeless, the best first */
    size_t match_count;
    double share;      /* of the programs that reach it, by coverage or else by prediction */
    float best_chosen; /* the highest chance among the picks */
};

/* Whether most programs reach it. */
static inline bool aim_is_common(const struct aim *aim)
{
    return aim->share > 0.5;
}

struct pick {
    uint32_t program;
    float score;
    bool is_known;       /* coverage says what it reaches */
    struct span matches; /* in the selection's, the best first; `function` numbers the aim */
    size_t turn;         /* in which it was picked */
};

/* Set the first two members and what the pool and the targets need, and zero the rest. */
struct selection {
    size_t top;          /* or 0 for SELECTION_USUAL_QUOTA programs for each target */
    bool ignores_common; /* nothing is picked for a common target, if there is another */
    struct pool pool;
    struct target_set targets;

    struct aim *aims; /* [targets.count] */
    struct prediction *matches;
    struct pick *picks; /* the best first */
    size_t pick_count;
};

/* Without any `wanted`, it picks few programs that keep every function. It logs what it found. */
bool selection_make(struct selection *selection, struct operands wanted, struct operands known,
                    struct operands inputs, struct error *err);
void selection_release(struct selection *selection);

/* Appends a pick's JSON line. `text` may be NULL. */
void selection_write_line(struct buffer *out, const struct selection *selection,
                          const struct pick *pick, const struct buffer *text);

/* A corpus.db of the picks. A manager minimises and smashes each if `smash`. */
bool selection_save_corpus(const struct selection *selection, const char *path, bool smash,
                           struct error *err);

/* Fails if the folder has files that selection_save_folder() would remove. */
bool selection_check_folder(const char *path, struct error *err);

/* A file for each pick, named by its rank. Such files of an earlier run are removed. */
bool selection_save_folder(const struct selection *selection, const char *path, struct error *err);
