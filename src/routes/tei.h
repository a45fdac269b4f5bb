/* What the routes of Text Embeddings Inference share: see docs/internals/serving.md. */
#pragma once

#include "route.h"

#define TEI_TAKES_TEXT                                                                             \
    (TAKES(INPUTS) | TAKES(PARAMETERS) | TAKES(PROMPT_NAME) | TAKES(RAW) | TAKES(CANONICAL))
#define TEI_TAKES_INPUTS                                                                           \
    (TEI_TAKES_TEXT | TAKES(TRUNCATE) | TAKES(TRUNCATION_DIRECTION) | TAKES(OVERFLOW) |            \
     TAKES(MAX_TOKENS))
#define TEI_EMBED_OPTIONS                                                                          \
    (TAKES(NATIVE_IDS) | TAKES(NORMALIZE) | TAKES(DIMENSIONS) | TAKES(ENCODING_FORMAT))
#define TEI_PREDICT_OPTIONS (TAKES(CLASSIFIER) | TAKES(RAW_SCORES) | TAKES(TOP_K))

/* POST / stands for one of these. */
extern const struct route tei_embed_route, tei_similarity_route, tei_predict_route;

http_error_writer tei_write_error;

/* Refuses empty inputs, and what TEI offers and we do not. */
bool tei_check(const struct wire_request *request, struct error *err);

/* Checks the request, and gives the exchange an empty query. */
bool tei_start_query(struct exchange *exchange, enum query_kind kind, struct error *err);

/*
 * Adds to the query of the exchange that is `data`: a program or, if the route takes them, token
 * ids. Refuses one that was misread, or cut against the request's wish.
 */
wire_visitor tei_add_input;

/* For a reply that is wordier than the query's estimate. Holds the sum to --max-reply-bytes. */
bool tei_expect_more(struct exchange *exchange, size_t bytes, struct error *err);
