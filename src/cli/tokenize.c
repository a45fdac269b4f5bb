#include "results.h"

#include <stdlib.h>

static struct settings {
    bool stats;
} settings;

static const struct option_spec specs[] = {
    {"stats", OPTION_SWITCH, offsetof(struct settings, stats),
     .help = "Print only the programs' lengths, and how much of them the model would not read.",
     .flag_only = true},
    {0},
};

enum { BYTE_VALUES = 256 };

/* How well the programs suit the model, for --stats. */
struct stats {
    size_t max_tokens;
    size_t *lengths;
    size_t count, capacity;
    size_t tokens, tokens_cut, truncated;
    size_t with_other_lines, with_dropped, dropped;
    size_t bytes[BYTE_VALUES]; /* in the programs that had any dropped */
};

static bool count_program(void *data, struct pipeline_result *result, struct error *err)
{
    struct stats *stats = data;
    const struct input *input = &result->query->results->input;
    const struct program *program = &input->program;
    size_t length = input->tokens.count, cut = 0;
    size_t *lengths =
        memory_grow(stats->lengths, &stats->capacity, stats->count + 1, sizeof *lengths, err);

    if (!lengths)
        return false;
    stats->lengths = lengths;
    stats->lengths[stats->count++] = length;
    stats->tokens += length;
    for (size_t i = 0; i < input->window_count; i++)
        cut += input->windows[i].count - min_size(input->windows[i].count, stats->max_tokens);
    stats->tokens_cut += cut;
    stats->truncated += cut > 0;
    stats->with_other_lines += program->line_count > program->call_count;
    stats->with_dropped += input->tokens.dropped > 0;
    stats->dropped += input->tokens.dropped;
    for (size_t i = 0; input->tokens.dropped > 0 && i < program->text.size; i++)
        stats->bytes[(unsigned char)program->text.data[i]]++;
    return true;
}

static int compare_sizes(const void *left, const void *right)
{
    size_t a = *(const size_t *)left, b = *(const size_t *)right;

    return (a > b) - (a < b);
}

static double share(size_t part, size_t whole)
{
    return whole > 0 ? (double)part / (double)whole : 0;
}

static void write_lengths(struct buffer *out, struct stats *stats)
{
    static const struct {
        const char *name;
        size_t percent;
    } ranks[] = {{"min", 0}, {"p10", 10}, {"median", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};

    if (stats->count == 0) {
        buffer_puts(out, "null");
        return;
    }
    qsort(stats->lengths, stats->count, sizeof *stats->lengths, compare_sizes);
    buffer_printf(out, "{\"mean\": %.1f", share(stats->tokens, stats->count));
    for (size_t i = 0; i < COUNT_OF(ranks); i++) {
        size_t rank = max_size(divide_up(stats->count * ranks[i].percent, 100), 1);

        buffer_printf(out, ", \"%s\": %zu", ranks[i].name, stats->lengths[rank - 1]);
    }
    buffer_puts(out, "}");
}

static void write_dropped_bytes(struct buffer *out, const struct stats *stats,
                                const struct tokenizer *tokenizer)
{
    struct tokens tokens = {0};
    struct error err;

    for (size_t byte = 0, written = 0; byte < BYTE_VALUES; byte++) {
        if (stats->bytes[byte] == 0)
            continue;
        out->failed |=
            !tokenizer_encode(tokenizer, &tokens, &(char){(char)byte}, 1, SIZE_MAX, &err);
        if (tokens.dropped > 0)
            buffer_printf(out, "%s\"0x%02zx\": %zu", written++ > 0 ? ", " : "", byte,
                          stats->bytes[byte]);
    }
    tokens_release(&tokens);
}

static bool print_summary(struct stats *stats, const struct tokenizer *tokenizer, struct error *err)
{
    struct buffer out = {0};

    buffer_printf(&out,
                  "{\n  \"programs\": %zu,\n  \"tokens\": %zu,\n  \"lengths\": ", stats->count,
                  stats->tokens);
    write_lengths(&out, stats);
    buffer_printf(&out, ",\n  \"max_tokens\": %zu,\n", stats->max_tokens);
    buffer_printf(
        &out, "  \"truncated\": {\"programs\": %zu, \"share\": %.4f, \"share_of_tokens\": %.4f},\n",
        stats->truncated, share(stats->truncated, stats->count),
        share(stats->tokens_cut, stats->tokens));
    buffer_printf(&out, "  \"dropped\": {\"programs\": %zu, \"bytes\": %zu, \"by_byte\": {",
                  stats->with_dropped, stats->dropped);
    write_dropped_bytes(&out, stats, tokenizer);
    buffer_printf(&out, "}},\n  \"programs_with_other_lines\": %zu\n}\n", stats->with_other_lines);
    return results_print(&out, err);
}

static bool print_stats(struct session *session, struct operands inputs, struct error *err)
{
    const struct model *model = session->service->model;
    size_t asked = session->options.max_tokens;
    struct stats stats = {.max_tokens = asked ? asked : model->default_tokens};
    struct pipeline_consumer consumer = {.take = count_program, .data = &stats};

    session->options.max_tokens = 0;

    bool ok = results_may_print(err) && pipeline_run(session, inputs, &consumer, err) &&
              print_summary(&stats, model->tokenizer, err);
    free(stats.lengths);
    return ok;
}

static bool save_tokens(struct session *session, struct operands inputs, struct error *err)
{
    return results_save(session, inputs, json_object(), err);
}

static enum outcome tokenize(struct operands operands, struct error *err)
{
    return session_run(QUERY_TOKENIZE, settings.stats ? print_stats : save_tokens, operands, err);
}

const struct command tokenize_command = {
    .name = "tokenize",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Split programs into tokens, or measure a corpus",
    .details = "Prints a JSON line for each program: its id, and what /v1/tokenize "
               "answers.\n" SESSION_RESUME_HELP "\n" SESSION_INPUT_HELP,
    .options = {{"Flags", specs, &settings},
                INPUTS_GROUP,
                SESSION_READING_GROUP,
                SESSION_OUTPUT_GROUP,
                SESSION_MODEL_GROUP,
                SESSION_LIMIT_GROUP},
    .run = tokenize,
};
