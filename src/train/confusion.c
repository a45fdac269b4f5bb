#include "confusion.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/json.h"
#include "syzencoder/encoder/target.h"

#include <stdlib.h>

bool confusion_init(struct confusion *confusion, const struct head *head, struct error *err)
{
    *confusion = (struct confusion){.head = head};
    confusion->counts = memory_new(head->label_count * head->label_count, sizeof(size_t), err);
    confusion->pooled = memory_new(head->width, sizeof(float), err);
    return confusion->counts && confusion->pooled;
}

void confusion_release(struct confusion *confusion)
{
    free(confusion->counts);
    free(confusion->pooled);
    *confusion = (struct confusion){0};
}

static size_t *cell(const struct confusion *confusion, size_t truth, size_t predicted)
{
    return &confusion->counts[truth * confusion->head->label_count + predicted];
}

void confusion_add(struct confusion *confusion, struct selection examples,
                   const struct batch *batch, const float *states)
{
    const struct head *head = confusion->head;
    double probabilities[HEAD_MOST_CLASSES];

    for (size_t i = 0; i < examples.count; i++) {
        struct span rows = batch->sequences[i];
        size_t truth = examples.examples[i]->label;

        floats_mean(confusion->pooled, states + rows.start * head->width, span_length(rows),
                    head->width);
        ++*cell(confusion, truth, head_predict(head, probabilities, confusion->pooled));
        confusion->losses += cross_entropy_of(probabilities[truth]);
    }
    confusion->total += examples.count;
}

static double ratio(size_t part, size_t whole)
{
    return whole > 0 ? (double)part / (double)whole : 0;
}

double confusion_loss(const struct confusion *confusion)
{
    return confusion->losses / (double)confusion->total;
}

struct record {
    size_t right, occurred, predicted;
};

static struct record record_of(const struct confusion *confusion, size_t label)
{
    struct record record = {.right = *cell(confusion, label, label)};

    for (size_t other = 0; other < confusion->head->label_count; other++) {
        record.occurred += *cell(confusion, label, other);
        record.predicted += *cell(confusion, other, label);
    }
    return record;
}

static double f1(struct record record)
{
    return ratio(2 * record.right, record.occurred + record.predicted);
}

double confusion_macro_f1(const struct confusion *confusion)
{
    double sum = 0;
    size_t seen = 0;

    for (size_t label = 0; label < confusion->head->label_count; label++) {
        struct record record = record_of(confusion, label);

        sum += f1(record);
        seen += record.occurred + record.predicted > 0;
    }
    return sum / (double)seen;
}

static json_t *matrix_row(const struct confusion *confusion, size_t truth)
{
    json_t *row = json_array();

    for (size_t predicted = 0; predicted < confusion->head->label_count; predicted++)
        json_append(&row, json_integer((json_int_t)*cell(confusion, truth, predicted)));
    return row;
}

json_t *confusion_report(const struct confusion *confusion)
{
    json_t *names = json_array(), *matrix = json_array();
    json_t *precisions = json_array(), *recalls = json_array();
    size_t right = 0;

    for (size_t label = 0; label < confusion->head->label_count; label++) {
        struct record record = record_of(confusion, label);

        json_append(&names, json_string(confusion->head->labels[label].name));
        json_append(&precisions, json_real(ratio(record.right, record.predicted)));
        json_append(&recalls, json_real(ratio(record.right, record.occurred)));
        json_append(&matrix, matrix_row(confusion, label));
        right += record.right;
    }
    return json_pack("{sI sf sf sf so so so so}", "programs", (json_int_t)confusion->total,
                     "accuracy", ratio(right, confusion->total), "macro_f1",
                     confusion_macro_f1(confusion), "loss", confusion_loss(confusion), "labels",
                     names, "precision", precisions, "recall", recalls, "confusion_matrix", matrix);
}
