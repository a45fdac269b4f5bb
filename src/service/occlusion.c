/*
 * Occlusion scores a call by what the target loses when its line is left out. It needs only forward
 * passes, which are batched and cached like any others. Their means lie in `result->vectors`. In a
 * form, the calls that remain are read as they were, and so still name a maker that was left out.
 */
#include "internal.h"

#include "syzencoder/base/floats.h"

#include <stdlib.h>
#include <string.h>

/* The rows of the vectors: the whole program, the empty one, and then one without each call. */
enum { ROW_WHOLE, ROW_EMPTY, ROW_FIRST_CALL };

size_t occlusion_passes(const struct input *input)
{
    return ROW_FIRST_CALL + input->call_count;
}

static bool plan_row(struct query *query, struct query_result *result, size_t row,
                     struct sequence sequence, struct error *err)
{
    struct vectors *vectors = &result->vectors;

    vectors->fragments[row] = (struct span){0, sequence.count};
    return job_add_pooling(query->job,
                           &(struct pooling){vectors->values + row * vectors->width, sequence,
                                             &vectors->fragments[row], 1},
                           err);
}

/* Only the text that the model read takes part, so no unread call moves in to fill the gap. */
static bool plan_without(struct query *query, struct query_result *result, size_t row,
                         struct span gap, struct error *err)
{
    const struct input *input = &result->input;
    const char *text = input->program.text.data;
    size_t end = input_bytes_read(input), most = input->tokens.count;
    uint32_t *ids = result->occluded_ids + (row - ROW_EMPTY) * most;
    struct buffer rest = {0};
    struct tokens tokens = {0};

    buffer_append(&rest, text, gap.start);
    buffer_append(&rest, text + min_size(gap.end, end), end - min_size(gap.end, end));

    bool ok =
        buffer_check(&rest, err) && tokenizer_encode(query->service->model->tokenizer, &tokens,
                                                     rest.data, rest.size, most, err);
    if (ok && tokens.count > 0)
        memcpy(ids, tokens.ids, tokens.count * sizeof *ids);
    /* A text without tokens is read as one token 0, the baseline of integrated gradients. */
    ok = ok && plan_row(query, result, row, (struct sequence){ids, max_size(tokens.count, 1)}, err);
    tokens_release(&tokens);
    buffer_release(&rest);
    return ok;
}

static bool plan_without_tokens(struct query *query, struct query_result *result, size_t row,
                                struct span gap, struct error *err)
{
    const struct tokens *tokens = &result->input.tokens;
    uint32_t *ids = result->occluded_ids + (row - ROW_EMPTY) * tokens->count;

    memcpy(ids, tokens->ids, gap.start * sizeof *ids);
    memcpy(ids + gap.start, tokens->ids + gap.end, (tokens->count - gap.end) * sizeof *ids);
    return plan_row(query, result, row,
                    (struct sequence){ids, max_size(tokens->count - span_length(gap), 1)}, err);
}

static bool plan_without_each(struct query *query, struct query_result *result, struct error *err)
{
    const struct input *input = &result->input;
    const struct program_line *line = input->program.lines;
    bool ok = plan_row(query, result, ROW_WHOLE, sequence_of(input), err);

    for (size_t i = 0; ok && i < input->call_count; i++) {
        const struct input_call *call = &input->calls[i];

        while (line->text.end <= call->name.start)
            line++;
        ok = input->form == FORM_TEXT
                 ? plan_without(query, result, ROW_FIRST_CALL + i, line->text, err)
                 : plan_without_tokens(query, result, ROW_FIRST_CALL + i, call->tokens, err);
    }
    return ok;
}

/* In FORM_CALLS a call's row first holds its own vector: see leave_each_out(). */
static bool plan_each_alone(struct query *query, struct query_result *result, struct error *err)
{
    const struct input *input = &result->input;
    bool ok = true;

    for (size_t i = 0; ok && i < input->call_count; i++)
        ok = plan_row(query, result, ROW_FIRST_CALL + i,
                      (struct sequence){input->windows[i].ids, input->windows[i].count}, err);
    return ok;
}

static void leave_each_out(struct vectors *vectors)
{
    size_t width = vectors->width, calls = vectors->count - ROW_FIRST_CALL;
    float *whole = vectors->values + ROW_WHOLE * width;
    float *rows = vectors->values + ROW_FIRST_CALL * width;

    floats_mean(whole, rows, calls, width);
    if (calls == 1) {
        memcpy(rows, vectors->values + ROW_EMPTY * width, width * sizeof *rows);
        return;
    }
    for (float *row = rows; row < rows + calls * width; row += width) {
        for (size_t k = 0; k < width; k++)
            row[k] = whole[k] + (whole[k] - row[k]) / (float)(calls - 1);
    }
}

bool occlusion_plan(struct query *query, struct query_result *result, struct error *err)
{
    const struct input *input = &result->input;
    bool by_call = input->form == FORM_CALLS;
    size_t width = query->service->model->config.hidden, rows = occlusion_passes(input);

    result->vectors = (struct vectors){
        .values = memory_new(rows, width * sizeof(float), err),
        .count = rows,
        .width = width,
        .fragments = memory_new(rows, sizeof(struct span), err),
        .fragment_count = rows,
    };
    result->occluded_ids =
        memory_new(by_call ? 1 : rows - ROW_EMPTY, input->tokens.count * sizeof(uint32_t), err);

    return result->vectors.values && result->vectors.fragments && result->occluded_ids &&
           plan_without(query, result, ROW_EMPTY, (struct span){0, SIZE_MAX}, err) &&
           (by_call ? plan_each_alone : plan_without_each)(query, result, err);
}

/* A call leaves whole, so its name has all of its score, and its tokens equal shares. */
void occlusion_score_call(struct query_result *result, size_t call, double loss)
{
    struct span tokens = result->input.calls[call].tokens;

    result->call_scores[call].whole = result->call_scores[call].name = loss;
    for (size_t token = tokens.start; token < tokens.end; token++)
        result->attribution.scores[token] = (float)(loss / (double)span_length(tokens));
    attribution_sum_arguments(result, call);
}

bool occlusion_finish(struct query_result *result, struct target target, struct error *err)
{
    const struct input *input = &result->input;
    const float *means = result->vectors.values;
    struct attribution *out = &result->attribution;
    double *unused_gradient = memory_new(target.width, sizeof(double), err);

    if (!unused_gradient)
        return false;
    if (input->form == FORM_CALLS)
        leave_each_out(&result->vectors);
    attribution_resolve_target(out, &target, means + ROW_WHOLE * target.width);
    out->score = target_value(&target, unused_gradient, means + ROW_WHOLE * target.width);
    out->baseline_score = target_value(&target, unused_gradient, means + ROW_EMPTY * target.width);
    for (size_t i = 0; i < input->call_count; i++) {
        const float *without = means + (ROW_FIRST_CALL + i) * target.width;

        occlusion_score_call(result, i,
                             out->score - target_value(&target, unused_gradient, without));
    }
    free(unused_gradient);
    return attribution_measure_delta(out, input->tokens.count, err);
}
