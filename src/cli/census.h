/* What a run says about the labels that it read. */
#pragma once

#include "syzencoder/model/classifier.h"

/* A zeroed struct is empty. */
struct census {
    size_t counts[HEAD_MOST_CLASSES]; /* of programs, by label */
    struct census_entry *entries;
    size_t count, capacity;
};

/* Programs with the same `key` are the same program. */
bool census_add(struct census *census, uint64_t key, size_t label, struct error *err);
void census_release(struct census *census);

/* How many of the labels some program has. */
size_t census_labels_in_use(const struct census *census);

/* Logs each of the `count` labels with its programs, and warns of programs with several. */
bool census_log(struct census *census, const char *const *names, size_t count, struct error *err);
