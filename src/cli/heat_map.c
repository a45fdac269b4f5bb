#include "heat_map.h"

#include "syzencoder/base/terminal.h"
#include "syzencoder/base/utf8.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Black on ever stronger blue and red, of the 256 colours: legible on light and dark terminals. */
static const int shades[] = {33, 75, 153, 0, 224, 210, 196};
enum { NEUTRAL = COUNT_OF(shades) / 2 };

struct ranked_call {
    const struct input_call *call;
    struct call_score score;
};

/* Each line ends its own colour, or the terminal would paint the rest of the row. */
static void write_shaded(struct buffer *out, const char *text, struct span span, int shade)
{
    while (span.start < span.end) {
        const char *start = text + span.start, *feed = memchr(start, '\n', span_length(span));
        size_t size = feed ? (size_t)(feed - start) : span_length(span);

        if (shade && size > 0)
            buffer_printf(out, "\033[38;5;16;48;5;%dm", shade);
        terminal_append_safe(out, start, size);
        buffer_puts(out, shade && size > 0 ? "\033[0m" : "");
        buffer_puts(out, feed ? "\n" : "");
        span.start += size + 1;
    }
}

static size_t end_of_character(const struct buffer *text, size_t at)
{
    while (at < text->size && utf8_is_continuation(text->data[at]))
        at++;
    return at;
}

/* Tokens of a form may stand for the same text, and are then shown as one. */
struct run {
    struct span text;
    float score;
};

static struct run next_run(const struct tokens *tokens, const float *scores, size_t *token)
{
    struct run run = {tokens->offsets[*token], scores[*token]};

    while (++*token < tokens->count - tokens->trailing &&
           tokens->offsets[*token].start < run.text.end) {
        run.text.end = max_size(run.text.end, tokens->offsets[*token].end);
        run.score += scores[*token];
    }
    return run;
}

static void write_program(struct buffer *out, const struct input *input, const float *scores,
                          bool coloured)
{
    const struct tokens *tokens = &input->tokens;
    const struct buffer *text = &input->program.text;
    size_t end = tokens->count - tokens->trailing, at = 0;
    float largest = 0;

    for (size_t i = tokens->leading; i < end;)
        largest = fmaxf(largest, fabsf(next_run(tokens, scores, &i).score));
    for (size_t i = tokens->leading; i < end;) {
        struct run run = next_run(tokens, scores, &i);
        long level = coloured && largest > 0 ? lroundf(run.score / largest * NEUTRAL) : 0;
        size_t start = input->form == FORM_TEXT ? at : max_size(at, run.text.start);
        struct span span = {start, max_size(start, end_of_character(text, run.text.end))};

        write_shaded(out, text->data, (struct span){at, start}, 0);
        write_shaded(out, text->data, span, shades[NEUTRAL + level]);
        at = span.end;
    }
    if (input->form == FORM_CALLS) {
        write_shaded(out, text->data, (struct span){at, text->size}, 0);
        return;
    }
    if (at > 0 && text->data[at - 1] != '\n')
        buffer_puts(out, "\n");
    if (tokens->truncated)
        buffer_printf(out, "[the model read only these %zu tokens]\n", tokens->count);
}

static int highest_first(const void *left, const void *right)
{
    const struct ranked_call *a = left, *b = right;

    if (a->score.whole != b->score.whole)
        return a->score.whole < b->score.whole ? 1 : -1;
    return (a->call > b->call) - (a->call < b->call);
}

static void write_calls(struct buffer *out, const struct input *input,
                        const struct call_score *scores)
{
    struct error err;
    struct ranked_call *ranked = memory_new(input->call_count, sizeof *ranked, &err);

    if (!ranked) {
        out->failed = true;
        return;
    }
    for (size_t i = 0; i < input->call_count; i++)
        ranked[i] = (struct ranked_call){&input->calls[i], scores[i]};
    qsort(ranked, input->call_count, sizeof *ranked, highest_first);
    buffer_printf(out, "%10s %10s %5s  %s\n", "score", "of name", "index", "call");
    for (size_t i = 0; i < input->call_count; i++) {
        const struct input_call *call = ranked[i].call;

        buffer_printf(out, "%+10.4f %+10.4f %5zu  %.*s\n", ranked[i].score.whole,
                      ranked[i].score.name, call->index, (int)span_length(call->name),
                      input->program.text.data + call->name.start);
    }
    free(ranked);
}

static void write_label(struct buffer *out, const char *title, const struct label *label)
{
    buffer_printf(out, "%s ", title);
    terminal_append_safe(out, label->name, strlen(label->name));
    buffer_puts(out, ", ");
}

void heat_map_write(struct buffer *out, const struct query *query, bool coloured)
{
    const struct classifier *classifier = query->options.classifier;
    const struct query_result *result = query->results;
    const struct input *input = &result->input;
    const struct attribution *attribution = &result->attribution;

    if (classifier) {
        write_label(out, "label", &classifier->labels[attribution->label]);
        write_label(out, "predicted", &classifier->labels[attribution->predicted]);
    }
    buffer_printf(out, "score %.4g, baseline %.4g, delta %.2g\n", attribution->score,
                  attribution->baseline_score, attribution->delta);
    for (size_t i = 0; i < input->warning_count; i++)
        buffer_printf(out, "warning: %s\n", input->warnings[i]);
    if (query->reference.input.tokens.truncated)
        buffer_puts(out, "warning: the reference was truncated\n");
    buffer_puts(out, "\n");
    write_program(out, input, attribution->scores, coloured && result->reliable);
    if (result->reliable) {
        buffer_puts(out, "\n");
        write_calls(out, input, result->call_scores);
    }
}
