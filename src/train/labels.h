/* The labels of a classifier in training, as the data names them. */
#pragma once

#include "syzencoder/model/classifier.h"

/* A zeroed struct is empty. */
struct labels {
    struct label *list;
    size_t count, capacity;
    size_t class_count;
    size_t inherited; /* how many are an earlier classifier's */
    bool closed;      /* any other is an error */
};

bool labels_inherit(struct labels *labels, const struct head *head, struct error *err);
void labels_release(struct labels *labels);

/* Finds or adds the label that a record's "label" stands for. `value` is NULL if it has none. */
bool labels_find(struct labels *labels, size_t *index, const json_t *value, struct error *err);

/* Puts the added labels in order, numbers by value, and says where each index has moved to. */
void labels_sort(struct labels *labels, size_t moved_to[HEAD_MOST_CLASSES]);

/* A new array, or NULL. */
json_t *labels_names(const struct labels *labels);
