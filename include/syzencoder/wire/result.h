/* A finished query as JSON. A function that writes members leaves out the braces around them. */
#pragma once

#include "syzencoder/base/json.h"
#include "syzencoder/service/ranking.h"

/* The members of one program's result: with a list of classifiers, one for each of them. */
void wire_write_result(struct buffer *out, const struct query *query,
                       const struct query_result *result);

/* Only the members that say how the program was read, which every kind of result has. */
void wire_write_input_summary(struct buffer *out, const struct query *query,
                              const struct query_result *result);

/* The members "model", "results" and "usage", and a lone classifier's "version". */
void wire_write_results(struct buffer *out, const struct query *query);

/* The same in two halves, for a caller that writes the list's elements itself. */
void wire_open_results(struct buffer *out, const struct service *service);
void wire_close_results(struct buffer *out, size_t tokens);

/* An object of label to probability. */
void wire_write_probabilities(struct buffer *out, const struct query *query,
                              const struct query_result *result);

/* An array of {name, weight}, from a finished ranking. */
void wire_write_ranking(struct buffer *out, const struct ranking *ranking);

/* A new object, or NULL if memory is out. */
json_t *wire_describe_classifier(const struct classifier *classifier);
