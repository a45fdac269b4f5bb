/*
 * What a linear model may weigh of each call, as 64-bit hashes: its name, its arguments with their
 * places, and what made and used its resources before. Classifier files store these hashes, so any
 * change to them needs a new version. Version 2 only adds to version 1, so one extraction serves
 * both. A call's first feature is its whole name. docs/internals/reach.md lists the rest.
 */
#pragma once

#include "syzencoder/syz/arguments.h"

enum { FEATURES_MOST_PER_CALL = 512 };

/* A zeroed struct is empty. */
struct features {
    uint64_t *hashes;     /* [count], distinct within a call */
    struct span *sources; /* [count]: the name or argument of each, in the program's text */
    size_t count, capacity;
    struct span *calls; /* [call_count]: the indexes of each call's features */
    size_t call_count;
};

/* Fills an empty `features`, in linear time. Release it after a failure too. */
bool features_extract(struct features *features, const struct arguments *arguments,
                      struct error *err);
void features_release(struct features *features);
