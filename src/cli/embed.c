#include "results.h"

static const struct option_spec specs[] = {
    {"pooling", OPTION_CHOICE, SESSION_FIELD(query.pooling), "KIND", "mean",
     "Give a vector for the program, for each call, or for each token.", .choices = pooling_names,
     .flag_only = true},
    {"normalize", OPTION_SWITCH, SESSION_FIELD(query.normalize),
     .help = "Scale vectors to unit length.", .flag_only = true},
    {"encoding", OPTION_CHOICE, SESSION_FIELD(query.encoding), "FORM", "float",
     "Write vectors in JSON this way.", .choices = encoding_names, .flag_only = true},
    SESSION_OVERFLOW_OPTION,
    {"update", OPTION_SWITCH, SESSION_FIELD(update),
     .help = "Compute what is new or has changed, and drop from OUT what the input has lost.",
     .flag_only = true},
    {0},
};

static bool save_embeddings(struct session *session, struct operands inputs, struct error *err)
{
    const struct query_options *options = &session->options;
    json_t *own = json_pack("{ss sb ss}", "pooling", pooling_names[options->pooling], "normalize",
                            options->normalize, "encoding", encoding_names[options->encoding]);

    return results_save(session, inputs, own, err);
}

static enum outcome embed(struct operands operands, struct error *err)
{
    const char *output = session_output_path();

    if (store_is_npy(output) && session_settings.query.pooling != POOLING_MEAN)
        error_set(err, ERROR_INVALID,
                  "a .npy file has one row for each program, so it needs --pooling mean");
    else if (session_settings.update && (!output || session_settings.overwrite))
        error_set(err, ERROR_INVALID, "--update needs -o OUT, and does not go with --overwrite");
    else if (results_check_name(output, ".npy", err))
        return session_run(QUERY_EMBED, save_embeddings, operands, err);
    return OUTCOME_MISUSED;
}

const struct command embed_command = {
    .name = "embed",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Turn programs into vectors",
    .details = "Prints a JSON line for each program: its id, and what /v1/embed answers. If OUT\n"
               "ends in .npy, the vectors are its rows, and their ids are in "
               "OUT.ids.jsonl.\n" SESSION_RESUME_HELP "\n" SESSION_INPUT_HELP,
    .options = {{"Flags", specs, &session_settings}, SESSION_GROUPS},
    .run = embed,
};
