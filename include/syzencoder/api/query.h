/*
 * One operation on some programs, from their text to their results, with no HTTP in it:
 *
 *   query_new, query_add for each program, query_plan, run the job if there is one, query_finish,
 *   query_write_result for each program, query_free
 *
 * A query belongs to one thread at a time.
 */
#pragma once

#include "syzencoder/api/ranking.h"
#include "syzencoder/api/service.h"
#include "syzencoder/input/input.h"

enum pooling_kind { POOLING_MEAN, POOLING_CALLS, POOLING_TOKENS };
enum encoding { ENCODING_FLOAT, ENCODING_BASE64 };
enum method { METHOD_INTEGRATED_GRADIENTS, METHOD_PROJECTION };

/* Indexed by their enums, and ending with NULL. */
extern const char *const pooling_names[];
extern const char *const encoding_names[];
extern const char *const method_names[];
extern const char *const overflow_names[];

struct text {
    const char *data; /* NULL if there is none */
    size_t size;
};

/* Zero is every default. An operation ignores those that are not its own. */
struct query_options {
    bool raw;
    enum overflow overflow;
    size_t max_tokens;

    enum pooling_kind pooling;
    bool normalize;
    enum encoding encoding;

    struct classifier *classifier; /* the query holds it */
    struct text label;             /* these two are read by query_new() alone */
    struct text reference;
    enum method method;
    size_t steps;
    double tolerance;
    bool only_predicted;
};

struct operation;
extern const struct operation tokenize_operation;
extern const struct operation embed_operation;
extern const struct operation classify_operation;
extern const struct operation attribute_operation;

struct query;

struct query *query_new(struct service *service, const struct operation *operation,
                        const struct query_options *options, struct error *err);

/* Not while its job is in the engine. */
void query_free(struct query *query);

/* The text is not kept. A program that is refused leaves the query as it was. */
bool query_add(struct query *query, struct text program, struct error *err);

/*
 * Sets `*job` to the work for the service's engine, or to NULL if there is none. The query owns it.
 */
bool query_plan(struct query *query, struct job **job, struct error *err);

/* Fails if the job did. */
bool query_finish(struct query *query, struct error *err);

/* Appends the members of a program's result, without the braces around them. */
void query_write_result(const struct query *query, size_t index, struct buffer *out);

/* Appends only the members that say how the program was read, which every operation has. */
void query_write_reading(const struct query *query, size_t index, struct buffer *out);

size_t query_count(const struct query *query);
size_t query_tokens(const struct query *query);
size_t query_reply_size(const struct query *query); /* as estimated from the programs */
const struct input *query_input(const struct query *query, size_t index);

/* For embedding: a program's vectors, [*count][hidden]. */
const float *query_vectors(const struct query *query, size_t index, size_t *count);

/* For attribution: a program's scores, and every program's calls added to a ranking. */
const struct attribution *query_attribution(const struct query *query, size_t index);
bool query_rank(const struct query *query, struct ranking *ranking, struct error *err);
