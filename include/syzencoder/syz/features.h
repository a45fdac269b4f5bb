/*
 * What a linear model may weigh of each call, as 64-bit hashes: its name, its arguments with their
 * places, and what made and used its resources before. Classifier files store these hashes, so any
 * change to them needs a new version. Version 2 only adds to version 1, so one extraction serves
 * both. A call's first feature is its whole name. docs/internals/reach.md lists the rest.
 */
#pragma once

#include "syzencoder/syz/arguments.h"

enum { FEATURES_MOST_PER_CALL = 512, FACT_BITS = 5 };

/* The kinds of feature. These values are hashed, so they are part of the format. */
enum fact {
    FACT_NAME = 1,
    FACT_FAMILY,
    FACT_VALUE,
    FACT_KIND,
    FACT_MAGNITUDE,
    FACT_FLAG,
    FACT_STRING,
    FACT_FOLDER,
    FACT_TAG,
    FACT_MAKER,
    FACT_MAKER_VALUE,
    FACT_MAKER_FLAG,
    FACT_MAKERS_MAKER,
    FACT_REQUEST,
    FACT_USER,
    FACT_FILE_USER,
    FACT_DEEP_TAG, /* from version 2 on */
    FACT_DEEP_STRING,
    FACTS,
};

/* A zeroed struct is empty. */
struct features {
    uint64_t *hashes;     /* [count], distinct within a call */
    uint32_t *fields;     /* [count]: a hash of all but the value, above the bits of its fact */
    struct span *sources; /* [count]: the name or argument of each, in the program's text */
    size_t count, capacity;
    struct span *calls; /* [call_count]: the indexes of each call's features */
    size_t call_count;
};

/* Fills an empty `features`, in linear time. Release it after a failure too. */
bool features_extract(struct features *features, const struct arguments *arguments,
                      struct error *err);
void features_release(struct features *features);
