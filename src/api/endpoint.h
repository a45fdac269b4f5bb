/*
 * A route that needs the model. Its two steps run on libuv's thread pool, and between them the
 * engine runs its query's job, if it has one. exchange.c takes a request through all that.
 */
#pragma once

#include "request.h"

/* What the steps work on. */
struct call {
    struct service *service;
    const struct endpoint *endpoint;
    struct message message;
    struct request request; /* read before `prepare` if the endpoint has fields, and gone after */
    struct query *query;
    struct buffer reply;
};

struct endpoint {
    unsigned fields;
    const struct operation *operation;
    /* Either makes the query, or writes the reply. */
    bool (*prepare)(struct call *call, struct error *err);
    /* Writes the reply from the finished query. */
    bool (*respond)(struct call *call, struct error *err);
};

extern const struct endpoint embed_endpoint;
extern const struct endpoint tokenize_endpoint;
extern const struct endpoint detokenize_endpoint;
extern const struct endpoint classify_endpoint;
extern const struct endpoint predictions_endpoint;
extern const struct endpoint attribute_endpoint;
extern const struct endpoint openai_embeddings_endpoint;
extern const struct endpoint put_classifier_endpoint;
extern const struct endpoint delete_classifier_endpoint;

/* The two halves of a call. Without a job, the first is followed at once by the second. */
bool call_begin(struct call *call, struct job **job, struct error *err);
bool call_end(struct call *call, struct error *err);

/* Frees all but the reply. */
void call_release(struct call *call);

/*
 * The steps of most endpoints: a query on the request's programs, and its results in an envelope.
 */
bool prepare_programs(struct call *call, struct error *err);
bool respond_with_results(struct call *call, struct error *err);

/* Adds a JSON string to the query that is `data`. */
request_visitor add_program;

/* {"model": ..., "results": [ and ], "usage": ... with no closing brace. */
void open_results(struct call *call);
void close_results(struct call *call, size_t tokens);
void write_results(struct call *call);

void write_model_name(struct buffer *out, const struct service *service);
