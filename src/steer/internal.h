/* The steps of a selection, in their order. */
#pragma once

#include "syzencoder/steer/selection.h"

/* A function whose programs are looked for: a target, or a neighbour of one. */
struct subject {
    const char *name;
    bool is_neighbour;
    bool is_settled;         /* nothing is to be predicted, as when enough programs are known */
    struct buffer positives; /* a struct reach_positive for each observation that reached it */
    struct buffer matches;   /* a struct prediction for each choosable program that may */
};

enum { UNKNOWN_CALL = UINT16_MAX }; /* in a match by coverage that does not tell calls apart */

#define ELEMENTS(buffer, type) ((type *)(void *)(buffer).data)
#define LENGTH(buffer, type)   ((buffer).size / sizeof(type))

/* The words of names, such as sctp, set and event, for telling how alike two names are. */
struct names;

/* Takes in the functions that were reached or that the head knows, and the pool's calls. */
struct names *names_new(struct pool *pool, const struct coverage_head *head, struct error *err);
void names_free(struct names *names);

void names_find_neighbours(const struct names *names, struct aim *aim);

/* Fills `likeness`, [call names], from 0 to 1. Returns whether any is above 0. */
bool names_compare_calls(const struct names *names, const char *function, float *likeness);

/* Adds to the matches of the subjects that are not settled. */
bool predict_subjects(const struct pool *pool, const struct coverage_head *head,
                      struct subject *subjects, size_t count, struct error *err);

/* Resolves the targets, and fills in the aims but for what was chosen. Matches are in no order. */
bool match_targets(struct selection *selection, struct error *err);

/* Each makes the picks. */
bool spread_picks(struct selection *selection, struct error *err);
bool cover_functions(struct selection *selection, struct error *err);

/* Adds patterns for the calls of the picks, and of the choosable programs that reach `files`. */
bool narrow_calls(struct strings *patterns, const struct selection *selection,
                  const struct strings *files, struct error *err);
