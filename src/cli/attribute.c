#include "heat_map.h"
#include "listing.h"
#include "results.h"
#include "syzencoder/base/environment.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/terminal.h"
#include "syzencoder/reach/enabled_calls.h"
#include "syzencoder/wire/result.h"

#include <string.h>
#include <unistd.h>

enum format { FORMAT_AUTO, FORMAT_JSON, FORMAT_TEXT, FORMAT_SYSCALLS, FORMAT_ENABLE_SYSCALLS };

static const char *const format_names[] = {"auto", "json", "text", "syscalls", "enable-syscalls",
                                           NULL};

static struct settings {
    char *label;
    char *reference;
    enum format format;
} settings;

static const struct option_spec specs[] = {
    {"label", OPTION_TEXT, offsetof(struct settings, label), "LABEL",
     .help =
         "Explain this label. The default is the predicted label, or a reach classifier's deepest.",
     .flag_only = true},
    {"reference", OPTION_TEXT, offsetof(struct settings, reference), "FILE",
     .help = "Explain the similarity to the program in this file.", .flag_only = true},
    {"format", OPTION_CHOICE, offsetof(struct settings, format), "FORMAT", "auto",
     "Choose the output. auto is text on a terminal, and json elsewhere. syscalls ranks the calls "
     "of all the programs, and enable-syscalls is a list for a manager.",
     .choices = format_names, .flag_only = true},
    {0},
};

static const struct option_spec method_specs[] = {
    {"classifier", OPTION_TEXT, SESSION_FIELD(classifier), "FILE",
     .help = "Explain the answer of this classifier."},
    {"method", OPTION_CHOICE, SESSION_FIELD(query.method), "METHOD", "auto", "Choose how to score.",
     .choices = method_names, .flag_only = true},
    {"steps", OPTION_COUNT, SESSION_FIELD(query.steps), "N",
     .help = "Take N steps of integrated gradients. The default is 50, or 9 with --tolerance.",
     .minimum = 1, .flag_only = true},
    {"tolerance", OPTION_REAL, SESSION_FIELD(query.tolerance), "DELTA",
     .help = "Add steps until the scores add up this closely.", .minimum = 1e-30,
     .flag_only = true},
    {"only-predicted", OPTION_SWITCH, SESSION_FIELD(query.only_predicted),
     .help = "Rank calls over only the programs whose predicted label is --label.",
     .flag_only = true},
    SESSION_OVERFLOW_OPTION,
    {0},
};

static json_t *digest_of_text(struct text text)
{
    struct digest digest = digest_of(text.data ? text.data : "", text.size);
    char hex[DIGEST_HEX_SIZE];

    digest_to_hex(hex, &digest);
    return text.data ? json_string(hex) : json_null();
}

static bool save_attributions(struct session *session, struct operands inputs, struct error *err)
{
    const struct query_options *options = &session->options;
    char tolerance[32];

    /* As text, since a journal keeps only nine digits of a number. */
    snprintf(tolerance, sizeof tolerance, "%.15g", options->tolerance);

    json_t *own =
        json_pack("{ss? so ss sI ss sI}", "label", settings.label, "reference",
                  digest_of_text(options->reference), "method", method_names[options->method],
                  "steps", (json_int_t)options->steps, "tolerance", tolerance, "max-steps",
                  (json_int_t)session->service->limits.steps);
    return results_save(session, inputs, own, err);
}

static bool show_program(void *data, struct pipeline_result *result, struct error *err)
{
    bool coloured = terminal_is_capable(STDOUT_FILENO) && !environment_get("NO_COLOR", NULL);
    struct buffer out = {0};

    (void)data;
    listing_write_name(&out, &result->entry->origin, false);
    buffer_puts(&out, ": ");
    heat_map_write(&out, result->query, coloured);
    buffer_puts(&out, "\n");
    return results_print(&out, err);
}

static bool show_heat_maps(struct session *session, struct operands inputs, struct error *err)
{
    struct pipeline_consumer consumer = {.take = show_program};

    return pipeline_run(session, inputs, &consumer, err);
}

struct survey {
    struct ranking ranking;
    struct enabled_calls enabled;
    const struct classifier *classifier; /* may be NULL */
};

static bool reached_target(void *data, const struct reader_item *item)
{
    struct survey *survey = data;

    return survey->classifier &&
           enabled_calls_is_positive(&survey->enabled, &survey->classifier->file->reach,
                                     item->record, item->coverage);
}

static bool rank_program(void *data, struct pipeline_result *result, struct error *err)
{
    struct survey *survey = data;
    const struct entry *entry = result->entry;
    const struct attribution *own = &result->query->results->attribution;
    bool is_positive = entry->marked || (survey->classifier && own->predicted == own->label);

    return ranking_add(&survey->ranking, result->query, err) &&
           (!entry->text ||
            enabled_calls_see(&survey->enabled, entry->text, entry->text_size, is_positive, err));
}

static bool write_enabled_calls(struct buffer *out, struct survey *survey, struct error *err)
{
    struct strings *list = &survey->enabled.list;
    bool ok =
        survey->ranking.count > 0 ||
        error_set(
            err, ERROR_INVALID,
            "no call raises the score, and a manager would take an empty list for every call");

    for (uint32_t i = 0, unused; ok && i < survey->ranking.count; i++)
        ok = strings_add(list, survey->ranking.rows[i].name, strlen(survey->ranking.rows[i].name),
                         &unused, err);
    ok = ok && enabled_calls_complete(&survey->enabled, err);
    for (uint32_t i = 0; ok && i < list->index.count; i++)
        buffer_printf(out, "%s\"%s\"", i == 0 ? "[" : ",", strings_get(list, i, NULL));
    buffer_puts(out, "]");
    return ok;
}

static bool print_ranking(struct session *session, struct operands inputs, struct error *err)
{
    struct survey survey = {.classifier = session->options.classifier};
    struct ranking *ranking = &survey.ranking;
    bool for_manager = settings.format == FORMAT_ENABLE_SYSCALLS;
    struct pipeline_consumer consumer = {.take = rank_program,
                                         .data = &survey,
                                         .mark = reached_target,
                                         .wants.text = for_manager,
                                         .warns_of_cuts = true};
    struct buffer out = {0};
    if (for_manager && survey.classifier)
        inputs_filter.manager.coverage = MANAGER_COVERAGE_WANTED;

    bool ok = results_may_print(err) && pipeline_run(session, inputs, &consumer, err);

    if (ok && ranking->unreliable > 0)
        log_warning("left out %zu of the programs, whose score hardly moved or whose attribution "
                    "has not converged: --format json says which",
                    ranking->unreliable);
    if (ok) {
        ranking_finish(ranking);
        if (for_manager)
            ok = write_enabled_calls(&out, &survey, err);
        else
            wire_write_ranking(&out, ranking);
        buffer_puts(&out, "\n");
    }
    ok = ok && results_print(&out, err);
    buffer_release(&out);
    ranking_release(ranking);
    enabled_calls_release(&survey.enabled);
    return ok;
}

static session_work *choose_work(void)
{
    bool on_terminal = !session_output_path() && isatty(STDOUT_FILENO);

    if (settings.format == FORMAT_TEXT || (settings.format == FORMAT_AUTO && on_terminal))
        return show_heat_maps;
    return settings.format >= FORMAT_SYSCALLS ? print_ranking : save_attributions;
}

static bool read_reference(struct buffer *text, struct error *err)
{
    struct reader *reader = reader_new(&settings.reference, 1, NULL, err);
    struct reader_item item;
    enum reader_status status = reader ? reader_next(reader, &item, err) : READER_FAULT;

    if (status == READER_PROGRAM)
        buffer_append(text, item.text, item.size);

    bool ok = status == READER_PROGRAM && reader_next(reader, &item, err) == READER_END;
    if (!ok && status != READER_FAULT)
        error_set(err, ERROR_INVALID, "%s must hold exactly one program", settings.reference);
    reader_free(reader);
    return (ok && buffer_check(text, err)) || error_prefix(err, "--reference");
}

static enum outcome attribute(struct operands operands, struct error *err)
{
    struct query_options *options = &session_settings.query;
    struct buffer reference = {0};
    enum outcome outcome = OUTCOME_FAILED;

    if (settings.format == FORMAT_TEXT && session_output_path()) {
        error_set(err, ERROR_INVALID, "--format text goes to standard output, so leave out -o");
        return OUTCOME_MISUSED;
    }
    if (!settings.reference || read_reference(&reference, err)) {
        options->label = (struct text){settings.label, settings.label ? strlen(settings.label) : 0};
        options->reference = (struct text){reference.data, reference.size};
        outcome = session_run(QUERY_ATTRIBUTE, choose_work(), operands, err);
    }
    buffer_release(&reference);
    return outcome;
}

const struct command attribute_command = {
    .name = "attribute",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Show which tokens and calls an answer rests on",
    .details = "On a terminal, prints each program with red for the tokens that raise the score\n"
               "and blue for those that lower it, and then its calls by rank. Elsewhere, prints\n"
               "a JSON line for each program: its id, and what /v1/attribute "
               "answers.\n" SESSION_RESUME_HELP "\n" SESSION_INPUT_HELP,
    .options = {{"Flags", specs, &settings},
                {"Attribution", method_specs, &session_settings},
                INPUTS_GROUP,
                SESSION_READING_GROUP,
                SESSION_OUTPUT_GROUP,
                SESSION_MODEL_GROUP,
                SESSION_COMPUTE_GROUP,
                SESSION_LIMIT_GROUP},
    .run = attribute,
};
