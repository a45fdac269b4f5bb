/* POST /v1/classify, and TorchServe's POST /predictions/NAME */
#include "endpoint.h"
#include "operation.h"

#include <string.h>

static bool begin(struct query *query, struct error *err)
{
    if (query->options.classifier)
        return true;
    error_set(err, ERROR_INVALID, "the field classifier is missing");
    return error_blame(err, "classifier");
}

static size_t reply_size(const struct query *query, const struct input *input)
{
    const struct head *head = query_head(query);
    size_t size = 0;

    (void)input;
    for (size_t i = 0; i < head->label_count; i++)
        size += 2 * (strlen(head->labels[i].name) + JSON_FLOAT_SIZE);
    return size;
}

static bool plan(struct query *query, struct item *item, struct error *err)
{
    return query_pool(query, item, POOLING_MEAN, err);
}

/* Writes an object of label to probability, and returns the likeliest label. */
static const char *write_probabilities(struct buffer *out, const struct head *head,
                                       const float *pooled)
{
    double probabilities[HEAD_MOST_CLASSES];
    size_t likeliest = head_predict(head, probabilities, pooled);

    buffer_puts(out, "{");
    for (size_t i = 0; i < head->label_count; i++) {
        json_write_separator(out, i);
        json_write(out, json_string(head->labels[i].name));
        buffer_printf(out, ":%.9g", probabilities[i]);
    }
    buffer_puts(out, "}");
    return head->labels[likeliest].name;
}

static void write_result(const struct query *query, const struct item *item, struct buffer *out)
{
    buffer_puts(out, "\"probabilities\":");

    const char *label = write_probabilities(out, query_head(query), item->vectors.values);
    buffer_puts(out, ",\"label\":");
    json_write(out, json_string(label));
}

const struct operation classify_operation = {
    .begin = begin,
    .reply_size = reply_size,
    .plan = plan,
    .write = write_result,
};

const struct endpoint classify_endpoint = {
    .fields = TAKES_PROGRAMS | TAKES(OVERFLOW) | TAKES(CLASSIFIER),
    .operation = &classify_operation,
    .prepare = prepare_programs,
    .respond = respond_with_results,
};

static bool prepare_prediction(struct call *call, struct error *err)
{
    if (json_array_size(call->request.inputs) > 1) {
        error_set(err, ERROR_INVALID, "this route takes one program; /v1/classify takes a list");
        return error_blame(err, "programs");
    }
    call->request.classifier = (struct text){call->message.name, strlen(call->message.name)};
    return prepare_programs(call, err);
}

static bool respond_with_prediction(struct call *call, struct error *err)
{
    write_probabilities(&call->reply, query_head(call->query),
                        call->query->items[0].vectors.values);
    return buffer_check(&call->reply, err);
}

const struct endpoint predictions_endpoint = {
    .fields = TAKES_PROGRAMS | TAKES(OVERFLOW),
    .operation = &classify_operation,
    .prepare = prepare_prediction,
    .respond = respond_with_prediction,
};
