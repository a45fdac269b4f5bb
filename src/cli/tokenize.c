#include "results.h"
#include "stats.h"

static struct settings {
    bool stats;
} settings;

static const struct option_spec specs[] = {
    {"stats", OPTION_SWITCH, offsetof(struct settings, stats),
     .help = "Print only how well the programs suit the model: their lengths, the share that it "
             "would truncate, and the bytes that its vocabulary drops.",
     .flag_only = true},
    {0},
};

static enum outcome tokenize(struct operands operands, struct error *err)
{
    return session_run("tokenize", &tokenize_operation,
                       settings.stats ? stats_print : results_save_plain, operands, err);
}

const struct command tokenize_command = {
    .name = "tokenize",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Split programs into tokens, or measure a corpus",
    .details = "Prints a JSON line for each program: its id, and what /v1/tokenize answers.\n"
               "\n" SESSION_INPUT_HELP,
    .options = {{"Flags", specs, &settings},
                SESSION_READING_GROUP,
                SESSION_OUTPUT_GROUP,
                SESSION_MODEL_GROUP,
                SESSION_LIMIT_GROUP},
    .run = tokenize,
};
