/* TEI's POST /predict */
#include "tei.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SCORE_BYTES = 32 }; /* the keys around a label and its score */

struct roll_call {
    size_t count;
    char name[CLASSIFIER_NAME_SIZE]; /* of the last */
};

static void count_classifier(const struct classifier *classifier, void *data)
{
    struct roll_call *seen = data;

    seen->count++;
    memcpy(seen->name, classifier->name, sizeof seen->name);
}

/* TEI's clients name no classifier, as it has only one. */
static bool name_only_classifier(struct wire_request *request, struct roll_call *seen,
                                 struct error *err)
{
    classifiers_visit(request->service->classifiers, count_classifier, seen);
    request->classifier = (struct text){seen->name, strlen(seen->name)};
    if (seen->count == 1)
        return true;
    if (seen->count == 0)
        return error_set(err, ERROR_NOT_FOUND, "there is no classifier");
    error_set(err, ERROR_INVALID, "there are %zu classifiers, so name one, as in ?classifier=%s",
              seen->count, seen->name);
    return error_blame(err, "classifier");
}

/* To TEI, a list of one string is that string, and a list of two is a pair. */
static bool add_sequence(void *exchange, const json_t *sequence, struct error *err)
{
    if (json_array_size(sequence) > 1)
        return error_set(err, ERROR_INVALID,
                         "a classifier reads no pairs; a batch is [[PROGRAM], [PROGRAM], ...]");
    return tei_add_input(exchange, json_is_array(sequence) ? json_array_get(sequence, 0) : sequence,
                         err);
}

static bool predict_prepare(struct exchange *exchange, struct error *err)
{
    struct wire_request *request = &exchange->request;
    struct reply_shape *shape = &exchange->shape;
    struct roll_call seen = {0};

    shape->single = !json_is_array(json_array_get(request->inputs, 0));
    shape->raw_scores = request->raw_scores;

    bool ok = (request->classifier.data || name_only_classifier(request, &seen, err)) &&
              tei_start_query(exchange, QUERY_CLASSIFY, err);
    request->classifier = (struct text){0};
    if (!ok || !wire_for_each(request, "inputs", shape->single, add_sequence, exchange, err))
        return false;

    size_t labels = exchange->query->options.classifier->label_count;
    shape->most_labels = request->top_k > 0 ? min_size(request->top_k, labels) : labels;
    return tei_expect_more(exchange, exchange->query->count * shape->most_labels * SCORE_BYTES,
                           err);
}

static int likeliest_first(const void *a, const void *b, void *data)
{
    const double *probabilities = data;
    size_t left = *(const size_t *)a, right = *(const size_t *)b;

    if (probabilities[left] != probabilities[right])
        return probabilities[left] > probabilities[right] ? -1 : 1;
    return left < right ? -1 : left > right;
}

/* `order` has every label once. */
static void write_scores(struct exchange *exchange, size_t program, size_t *order)
{
    const struct classifier *classifier = exchange->query->options.classifier;
    double *probabilities = exchange->query->results[program].probabilities;
    const char *cut = query_truncated(exchange->query, program) ? ",\"truncated\":true" : "";
    struct buffer *reply = &exchange->reply;

    qsort_r(order, classifier->label_count, sizeof *order, likeliest_first, probabilities);
    buffer_puts(reply, "[");
    for (size_t rank = 0; rank < exchange->shape.most_labels; rank++) {
        double score = probabilities[order[rank]];

        if (exchange->shape.raw_scores)
            score = log(fmax(score, DBL_MIN));
        json_write_separator(reply, rank);
        buffer_puts(reply, "{\"label\":");
        json_write(reply, json_string(classifier->labels[order[rank]].name));
        buffer_printf(reply, ",\"score\":%.9g%s}", score, cut);
    }
    buffer_puts(reply, "]");
}

static bool predict_respond(struct exchange *exchange, struct error *err)
{
    size_t labels = exchange->query->options.classifier->label_count;
    size_t *order = memory_new(labels, sizeof *order, err);
    struct buffer *reply = &exchange->reply;

    if (!order)
        return false;
    for (size_t i = 0; i < labels; i++)
        order[i] = i;
    buffer_puts(reply, exchange->shape.single ? "" : "[");
    for (size_t i = 0; i < exchange->query->count; i++) {
        json_write_separator(reply, i);
        write_scores(exchange, i, order);
    }
    buffer_puts(reply, exchange->shape.single ? "" : "]");
    free(order);
    return buffer_check(reply, err);
}

const struct route tei_predict_route = {
    .fields = TEI_TAKES_INPUTS | TEI_PREDICT_OPTIONS,
    .prepare = predict_prepare,
    .respond = predict_respond,
};
