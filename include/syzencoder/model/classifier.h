/*
 * A classifier file. One of kind pooled has a head on a program's mean vector, and the layers and
 * embeddings that differ from the base model's. One of kind reach scores each call: see reach.h.
 */
#pragma once

#include "syzencoder/model/model.h"
#include "syzencoder/model/reach.h"
#include "syzencoder/syz/form.h"

enum { HEAD_MOST_CLASSES = 1024 };

enum classifier_kind { CLASSIFIER_POOLED, CLASSIFIER_REACH };

/* Indexed by kind, and ends with NULL. */
extern const char *const classifier_kind_names[];

enum reduction { REDUCE_MEAN, REDUCE_MAX };

/* A label's logit is the mean or the maximum of its classes' logits. */
struct label {
    char *name;
    enum reduction reduction;
    size_t *classes;
    size_t class_count;
};

/* logits[class_count] = weights × pooled[width] + bias */
struct head {
    float *weights; /* [class_count][width] */
    float *bias;    /* [class_count] */
    size_t class_count;
    size_t width;
    struct label *labels;
    size_t label_count;
};

struct classifier_file {
    struct safetensors *file;
    char sha256[DIGEST_HEX_SIZE]; /* of the whole file */
    enum classifier_kind kind;
    enum form form;    /* that it was trained on */
    size_t max_tokens; /* how much of a program, or of each call, it was trained to read */
    struct head head;  /* of kind reach, only the labels' names */
    struct reach_model reach;
    struct weights weights;
    size_t own_layers;
    bool own_embeddings;
};

/* `display_name` is for messages. A file made for another base model is ERROR_INVALID. */
struct classifier_file *classifier_file_open(const char *path, const char *display_name,
                                             struct model *base, struct error *err);
void classifier_file_close(struct classifier_file *classifier);

/* Returns whether the file has the SHA-256 of its base model's weights. */
bool classifier_file_names_base(const char *path, char fingerprint[DIGEST_HEX_SIZE]);

/* Whether it is a classifier file for any base model. */
bool is_classifier_file(const char *path);

/* For writing one of kind pooled: the head's tensors, weights first, and the file's metadata. */
struct tensor_group head_tensors(size_t class_count, size_t width);
json_t *classifier_metadata(const struct head *head, struct model *base, enum form form,
                            size_t max_tokens, struct error *err);

/* Writes a whole file of kind reach into an empty buffer. `labels` is [waypoints + 1]. */
bool classifier_serialize_reach(struct buffer *out, const struct reach_model *reach,
                                const char *const *labels, struct model *base, struct error *err);
