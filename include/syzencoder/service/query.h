/*
 * Programs in, typed results out. Every front end takes the same steps:
 *
 *   query_new, query_add for each program    tokenize
 *   query_plan, service_submit               the engine runs the encoder, then calls `done`
 *   query_finish                             runs the head, and completes `results`
 *
 * All of these compute, so keep them off an event loop. A query belongs to one thread at a time.
 */
#pragma once

#include "syzencoder/input/input.h"
#include "syzencoder/reach/scorer.h"
#include "syzencoder/service/service.h"

enum { QUERY_MOST_CLASSIFIERS = SCORER_MOST_MODELS, QUERY_USUAL_TOP = 20 };

enum query_kind { QUERY_TOKENIZE, QUERY_EMBED, QUERY_CLASSIFY, QUERY_ATTRIBUTE, QUERY_COVERAGE };
enum pooling_kind { POOLING_MEAN, POOLING_CALLS, POOLING_TOKENS };
enum vector_encoding { ENCODING_FLOAT, ENCODING_BASE64 };
enum attribution_method {
    METHOD_AUTO,
    METHOD_INTEGRATED_GRADIENTS,
    METHOD_PROJECTION,
    METHOD_OCCLUSION
};

/* Indexed by their enums, and ending with NULL. */
extern const char *const query_kind_names[];
extern const char *const pooling_names[];
extern const char *const encoding_names[];
extern const char *const method_names[];
extern const char *const overflow_names[];

struct text {
    const char *data; /* NULL if there is none */
    size_t size;
};

/* Some rows of the coverage head, each once. A zeroed struct is empty. */
struct function_choice {
    uint32_t *rows;
    size_t count;
    bool *has; /* for each row of the head */
};

/* Adds [FILE:]FUNCTION[.CLONE], which a NUL must follow. One that the head lacks is an error. */
bool service_choose_function(struct service *service, struct function_choice *choice,
                             struct text name, struct error *err);
void function_choice_release(struct function_choice *choice);

/* Zero is every default. A query ignores the options of other kinds. */
struct query_options {
    bool raw;
    enum tristate canonical;
    enum overflow overflow;
    size_t max_tokens;

    enum pooling_kind pooling;
    bool normalize;
    bool compact; /* of QUERY_CLASSIFY: one score for each classifier, and no names */
    enum vector_encoding encoding;

    /* QUERY_CLASSIFY may have this list in place of the one. It is read by query_new() alone. */
    struct classifier *const *classifiers;
    size_t classifier_count;

    struct classifier *classifier; /* in a query, the first of any list */
    struct text label;             /* these two are read by query_new() alone */
    struct text reference;
    size_t steps;
    double tolerance;
    enum attribution_method method; /* query_new() resolves METHOD_AUTO */
    bool only_predicted;

    size_t top;                              /* of QUERY_COVERAGE; query_new() resolves it */
    const struct function_choice *functions; /* NULL for all; read by query_new() alone */
};

/* One for the program, or one for each of its calls or tokens. */
struct vectors {
    float *values; /* [count][width] */
    size_t count;
    size_t width;

    /* Until query_finish(), `values` has a row for each fragment: see pooling.c. */
    struct span *fragments; /* [fragment_count] rows of a window */
    size_t *owners;         /* [fragment_count] the vector that each is part of, in rising order */
    size_t fragment_count;
    bool unweighted; /* fragments count alike, whatever their lengths */
};

/* Sums of a call's token scores. */
struct call_score {
    double whole;
    double name;
    struct span arguments; /* its part of the result's argument_scores */
};

/* Of a top-level argument. */
struct argument_score {
    struct span text; /* in the program's text */
    double score;
};

struct likely_function {
    uint32_t row; /* of the coverage head */
    float logit;
};

/* What a query says about one program. */
struct query_result {
    struct input input; /* every kind: tokens, calls, warnings */

    struct vectors vectors; /* QUERY_EMBED */

    /* QUERY_CLASSIFY. With a list of classifiers, query_answer() picks out each one's. */
    double *probabilities; /* of each classifier's labels, end to end */
    size_t label;          /* the first classifier's likeliest */
    uint64_t skip;       /* bit `i` is set if classifier `i` lets a fuzzer leave the program out */
    bool doubtful;       /* it was misread, has an unknown call, or `skip` is suspended */
    double *call_logits; /* kind reach: [calls][the scorer's columns] */
    uint64_t known;      /* and the scorer's models that know every call */
    struct query_result *rereads; /* its input and vectors for each further reading */

    struct likely_function *functions; /* QUERY_COVERAGE: [top], the likeliest first */

    struct attribution attribution; /* QUERY_ATTRIBUTE */
    bool reliable;                  /* if not, the scores may be noise, and a warning says why */
    struct call_score *call_scores; /* [input.call_count] */
    struct argument_score *argument_scores;
    uint32_t *occluded_ids; /* what the passes of occlusion read */
};

/* One way to read programs. Classifiers that read alike share its input, features and vectors. */
struct query_reading {
    const struct encoder *encoder;
    struct input_options input_options;
    const struct scorer *scorer; /* for classifiers of kind reach; NULL for the others */
};

struct query_classifier {
    struct classifier *classifier; /* the query holds a reference */
    size_t reading;
    size_t first_label; /* in a result's probabilities */
};

/* Read-only outside service/. */
struct query {
    struct service *service;
    enum query_kind kind;
    struct query_options options;
    struct query_reading *readings; /* only a list of classifiers can need more than one */
    size_t reading_count;
    struct query_classifier *classifiers;
    size_t classifier_count;
    size_t label_count;           /* of all the classifiers */
    size_t answer_bytes;          /* that they add to the reply for each program */
    struct query_result *results; /* [count], in the order of query_add() */
    size_t count;
    size_t capacity;
    size_t tokens;      /* of all the programs */
    size_t reply_bytes; /* an estimate, held to --max-reply-bytes */
    struct job *job;    /* NULL if the encoder is not needed */

    size_t label; /* attribution explains this label, or else the similarity to `reference` */
    struct query_result reference;

    uint32_t *rows; /* of the coverage head, to choose among; NULL for all */
    size_t row_count;
};

/* The model of the query's classifier, if that is of kind reach. */
static inline const struct reach_model *query_reach(const struct query *query)
{
    const struct classifier *classifier = query->options.classifier;

    return classifier && classifier->file->kind == CLASSIFIER_REACH ? &classifier->file->reach
                                                                    : NULL;
}

/* A program's result, or the part of it that another reading than the first has made. */
static inline struct query_result *query_as_read(const struct query *query, size_t program,
                                                 size_t reading)
{
    struct query_result *result = &query->results[program];

    return reading == 0 ? result : &result->rereads[reading - 1];
}

/* Whether a program was cut, for any of the query's classifiers. */
static inline bool query_truncated(const struct query *query, size_t program)
{
    bool cut = false;

    for (size_t i = 0; i < query->reading_count; i++)
        cut |= query_as_read(query, program, i)->input.tokens.truncated;
    return cut;
}

/* What one of the classifiers says of one program. */
struct query_answer {
    const struct classifier *classifier;
    const struct input *input;
    const double *probabilities; /* [label_count] */
    size_t label;                /* the likeliest */
    bool skip;
};

struct query_answer query_answer(const struct query *query, size_t program, size_t classifier);

struct query *query_new(struct service *service, enum query_kind kind,
                        const struct query_options *options, struct error *err);

/* Not between service_submit() and `done`. */
void query_free(struct query *query);

/* The text is not kept. A program that is refused leaves the query as it was. */
bool query_add(struct query *query, struct text program, struct error *err);

/* The same for a program that the client has tokenized. The ids must be the model's. */
bool query_add_ids(struct query *query, const uint32_t *ids, size_t count, struct error *err);

bool query_plan(struct query *query, struct error *err);

/*
 * A full queue is ERROR_BUSY, and the query may be submitted again. Otherwise `done` is called
 * once, on any thread and perhaps before this returns. It may hold the engine's lock, so it should
 * only wake the thread that will call query_finish().
 */
bool service_submit(struct query *query, void (*done)(void *data), void *data, struct error *err);

/* Drops what is left of a submitted query, so that `done` comes soon. Harmless if it has come. */
void service_cancel(struct query *query);

/* Fails if the encoder did, or if the query was cancelled. */
bool query_finish(struct query *query, struct error *err);

/* Sets the error for a reply past --max-reply-bytes, and returns false. */
bool service_refuse_large_reply(const struct service *service, struct error *err);
