/* A request's fields, from a JSON body or from the query string beside a plain one. */
#pragma once

#include "syzencoder/base/json.h"
#include "syzencoder/http/request.h"
#include "syzencoder/service/query.h"

enum wire_field {
    FIELD_PROGRAMS,
    FIELD_RAW,
    FIELD_CANONICAL,
    FIELD_OVERFLOW,
    FIELD_MAX_TOKENS,
    FIELD_POOLING,
    FIELD_NORMALIZE,
    FIELD_ENCODING,
    FIELD_CLASSIFIER,
    FIELD_CLASSIFIERS,
    FIELD_COMPACT,
    FIELD_LABEL,
    FIELD_REFERENCE,
    FIELD_METHOD,
    FIELD_STEPS,
    FIELD_TOLERANCE,
    FIELD_ONLY_PREDICTED,
    FIELD_IDS,
    FIELD_SKIP_SPECIAL_TOKENS,
    FIELD_INPUT,
    FIELD_NATIVE_IDS,
    FIELD_MODEL,
    FIELD_ENCODING_FORMAT,
    FIELD_DIMENSIONS,
    FIELD_USER,
    FIELD_DATA,
    FIELD_BODY,
    FIELD_EXAMPLES,
    FIELD_REACH,
    FIELD_SKIP_BAD,
    FIELD_REPLACE,
    FIELD_INPUTS,
    FIELD_PARAMETERS, /* an object of further fields */
    FIELD_TRUNCATE,
    FIELD_TRUNCATION_DIRECTION,
    FIELD_PROMPT_NAME,
    FIELD_ADD_SPECIAL_TOKENS,
    FIELD_RAW_SCORES,
    FIELD_TOP_K,
    FIELD_TOP,
    FIELD_FUNCTIONS,
    FIELD_EXECUTIONS,
    FIELD_COST,
};

/* A set of fields is a sum of these. */
#define TAKES(name)    (UINT64_C(1) << FIELD_##name)
#define TAKES_PROGRAMS (TAKES(PROGRAMS) | TAKES(RAW) | TAKES(CANONICAL) | TAKES(MAX_TOKENS))

/* TEI and Hugging Face's client spell these differently. */
enum wire_direction {
    DIRECTION_RIGHT,
    DIRECTION_RIGHT_LOWER,
    DIRECTION_LEFT,
    DIRECTION_LEFT_LOWER
};

struct wire_request {
    /* Set by the caller, who zeroes the rest. */
    struct service *service;
    struct text body;
    enum http_body_type body_type;
    const struct http_parameter *parameters;
    size_t parameter_count;
    const char *name; /* from the path, or NULL */

    /* The fields, from wire_parse() until wire_release(). They point into `root`. */
    json_t *root;
    uint64_t given;       /* the set of those that are there, and not null */
    bool is_plain;        /* the body is one program, and not JSON */
    const json_t *inputs; /* programs, ids, input, inputs, data, body, examples or executions */
    struct query_options options;
    struct text classifier;
    const json_t *classifiers;
    const json_t *functions;
    struct text ignored;
    size_t dimensions;
    bool skip_special_tokens;
    bool native_ids; /* token ids in the request are this model's */
    const json_t *reach;
    bool skip_bad;
    bool replace;
    enum tristate truncate;
    enum wire_direction truncation_direction;
    enum tristate add_special_tokens;
    bool raw_scores;
    size_t top_k;
    double cost;
};

static inline struct text wire_text(const json_t *string)
{
    return (struct text){json_string_value(string), json_string_length(string)};
}

/* Any field outside the set `fields` is an error. Release `request` after a failure too. */
bool wire_parse(struct wire_request *request, uint64_t fields, struct error *err);
void wire_release(struct wire_request *request);

/* A new query with the request's options, and the classifiers or functions that it names. */
struct query *wire_new_query(const struct wire_request *request, enum query_kind kind,
                             struct error *err);

/* The same, with its programs. */
struct query *wire_read_query(const struct wire_request *request, enum query_kind kind,
                              struct error *err);

/*
 * Calls `visit` for each element of the field `name`, or once for the whole of it if `is_single`.
 * Checks how many there are, and says in an error which one it was.
 */
typedef bool wire_visitor(void *data, const json_t *element, struct error *err);
bool wire_for_each(const struct wire_request *request, const char *name, bool is_single,
                   wire_visitor *visit, void *data, struct error *err);

/* Adds a JSON string to the query that is `data`. */
wire_visitor wire_add_program;

/* Fails for a reply that has no room for warnings, if the query's last program was misread. */
bool wire_refuse_misread(const struct query *query, struct error *err);

/*
 * For OpenAI's and TEI's routes, whose clients show neither a cut nor a warning. Starts a query of
 * kind QUERY_EMBED that reads long programs in windows, unless the request says how to cut them.
 */
struct query *wire_new_whole_query(struct wire_request *request, struct error *err);

/* Adds a program or a list of token ids to such a query. It is not cut unless the request asks. */
bool wire_add_whole(struct query *query, const struct wire_request *request, const json_t *element,
                    struct error *err);

/* After adding them: fails if there were token ids, unless the request says they are this model's.
 */
bool wire_check_native_ids(const struct wire_request *request, struct error *err);

/* A new array of the whole numbers in `list`, which must each be below `bound`. */
uint32_t *wire_read_ids(const json_t *list, size_t bound, struct error *err);
