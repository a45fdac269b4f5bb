/* The inside of a query, for the operations that give one its meaning. */
#pragma once

#include "vectors.h"

#include "syzencoder/api/query.h"

/* The most bytes that a float takes in JSON, with its comma. */
enum { JSON_FLOAT_SIZE = 16 };

/* One program. */
struct item {
    struct input input;
    struct vectors vectors;
    struct attribution attribution;
};

struct query {
    struct service *service;
    const struct operation *operation;
    struct query_options options;
    struct input_options reading;
    struct item *items;
    size_t count;
    size_t capacity;
    size_t tokens;
    size_t reply_bytes; /* an estimate */
    struct job *job;

    size_t label; /* these two are attribution's target */
    struct item reference;
};

/* Any but `reply_size` and `write` may be NULL. */
struct operation {
    bool whole_programs; /* without max_tokens, it reads past the model's length */
    bool (*begin)(struct query *query, struct error *err);
    size_t (*reply_size)(const struct query *query, const struct input *input);
    bool (*plan)(struct query *query, struct item *item, struct error *err);
    bool (*finish)(struct query *query, struct item *item, struct error *err);
    void (*write)(const struct query *query, const struct item *item, struct buffer *out);
};

/* Like query_add(), for a program that a client has tokenized. The ids must be the model's. */
bool query_add_ids(struct query *query, const uint32_t *ids, size_t count, struct error *err);

/* Asks the job for the item's vectors, which are whole by the time of `finish`. */
bool query_pool(struct query *query, struct item *item, enum pooling_kind pooling,
                struct error *err);

const struct encoder *query_encoder(const struct query *query);

/* NULL without a classifier. */
static inline const struct head *query_head(const struct query *query)
{
    return query->options.classifier ? &query->options.classifier->file->head : NULL;
}

static inline size_t query_width(const struct query *query)
{
    return query->service->model->config.hidden;
}

/* Writes the members that name a call and place it in the text as sent. */
void write_call(struct buffer *out, const struct input *input, const struct input_call *call);

/* The room that write_call() needs for all of them. A name is whole, however little was read. */
size_t calls_size(const struct input *input);

/* Sets the error for a reply past `limit`, and returns false. */
bool refuse_large_reply(size_t limit, struct error *err);
