/* Counts the programs of each label as they are read, for a classifier of any kind. */
#pragma once

#include "syzencoder/base/hash.h"
#include "syzencoder/model/classifier.h"

/* A zeroed struct is empty. */
struct label_tally {
    size_t counts[HEAD_MOST_CLASSES];
    size_t labels_in_use;
    struct hash_index programs, labelled, conflicts; /* `labelled` has a key for each label too */
};

/* Programs with the same well-mixed `key` are the same program. */
bool label_tally_add(struct label_tally *tally, uint64_t key, size_t label, struct error *err);
void label_tally_release(struct label_tally *tally);

/* Logs each of the `count` labels with its programs, and warns of programs with several. */
bool label_tally_log(const struct label_tally *tally, const char *const *names, size_t count,
                     struct error *err);
