/* A classifier file: a head, and the layers and embeddings that differ from the base model's. */
#pragma once

#include "syzencoder/model/model.h"

enum { HEAD_MOST_CLASSES = 1024 };

enum reduction { REDUCE_MEAN, REDUCE_MAX };

/* A label's logit is the mean or the maximum of its classes' logits. */
struct label {
    char *name;
    enum reduction reduction;
    size_t *classes;
    size_t class_count;
};

void labels_free(struct label *labels, size_t count);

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
    struct weights weights;
    struct head head;
    size_t max_tokens; /* how much of a program it was trained to read */
    size_t own_layers;
    bool own_embeddings;
};

/* `display_name` is for messages. A file made for another base model is ERROR_INVALID. */
struct classifier_file *classifier_file_open(const char *path, const char *display_name,
                                             struct model *base, struct error *err);
void classifier_file_close(struct classifier_file *classifier);

/* Whether it is a classifier file for any base model. */
bool is_classifier_file(const char *path);

/* For writing one: the head's tensors, weights first, and the file's metadata. */
struct tensor_group head_tensors(size_t class_count, size_t width);
json_t *classifier_metadata(const struct head *head, struct model *base, size_t max_tokens,
                            struct error *err);
