/* Reading a request's fields, from a JSON body or from the query string beside a plain one. */
#pragma once

#include "syzencoder/api/query.h"
#include "syzencoder/http/request.h"

enum field {
    FIELD_PROGRAMS,
    FIELD_RAW,
    FIELD_OVERFLOW,
    FIELD_MAX_TOKENS,
    FIELD_POOLING,
    FIELD_NORMALIZE,
    FIELD_ENCODING,
    FIELD_CLASSIFIER,
    FIELD_LABEL,
    FIELD_REFERENCE,
    FIELD_METHOD,
    FIELD_STEPS,
    FIELD_TOLERANCE,
    FIELD_ONLY_PREDICTED,
    FIELD_IDS,
    FIELD_SKIP_SPECIAL_TOKENS,
    FIELD_INPUT,
    FIELD_MODEL,
    FIELD_ENCODING_FORMAT,
    FIELD_DIMENSIONS,
    FIELD_USER,
};

/* A set of fields is a sum of these. */
#define TAKES(name)    (1U << FIELD_##name)
#define TAKES_PROGRAMS (TAKES(PROGRAMS) | TAKES(RAW) | TAKES(MAX_TOKENS))

/* A request as it arrived. */
struct message {
    struct text body;
    enum http_body_type body_type;
    const struct http_parameter *parameters;
    size_t parameter_count;
    const char *name; /* from the path, or NULL */
};

/* A zeroed struct is empty. Text and values point into `root` or the message. */
struct request {
    json_t *root;
    struct text plain_body; /* set if the body is one program and not JSON */
    const json_t *inputs;   /* programs, ids or input */
    struct query_options options;
    struct text classifier;
    struct text ignored;
    size_t dimensions;
    bool skip_special_tokens;
};

/* Any field outside the set `fields` is an error. Release `request` after a failure too. */
bool request_read(struct request *request, const struct message *message, unsigned fields,
                  const struct service_limits *limits, struct error *err);
void request_release(struct request *request);

/*
 * Calls `visit` for each element of the field `name`, or once for the whole of it if `is_single`.
 * Checks how many there are, and says in an error which one it was.
 */
typedef bool request_visitor(void *data, const json_t *element, struct error *err);
bool request_for_each(const struct request *request, const char *name, bool is_single,
                      const struct service_limits *limits, request_visitor *visit, void *data,
                      struct error *err);

/* A new array of the whole numbers in `list`, which must each be below `bound`. */
uint32_t *request_ids(const json_t *list, size_t bound, struct error *err);

static inline struct text text_of(const json_t *string)
{
    return (struct text){json_string_value(string), json_string_length(string)};
}
