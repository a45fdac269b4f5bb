#include "results.h"
#include "syzencoder/formats/corpus.h"
#include "syzencoder/wire/seeds.h"

#include <string.h>

static struct settings {
    size_t top;
    char *label;
} settings;

static const struct option_spec top_specs[] = {
    {"top", OPTION_COUNT, offsetof(struct settings, top), "N",
     .help = "Keep only the N likeliest distinct programs, as a corpus.db if OUT ends in .db.",
     .minimum = 1, .maximum = 1e9, .letter = 'k', .flag_only = true},
    {"label", OPTION_TEXT, offsetof(struct settings, label), "LABEL",
     .help = "Rank by this label in place of the classifier's last.", .flag_only = true},
    {0},
};

static const struct option_spec specs[] = {
    {"classifier", OPTION_TEXT, SESSION_FIELD(classifier), "FILE", .help = "Use this classifier."},
    {"classifiers", OPTION_TEXT, SESSION_FIELD(classifiers), "FILE,FILE...",
     .help = "Use several classifiers, and put each result under its file's name.",
     .flag_only = true},
    {"compact", OPTION_SWITCH, SESSION_FIELD(query.compact),
     .help = "Print only two lists, scores and skip, with an entry for each classifier.",
     .flag_only = true},
    SESSION_OVERFLOW_OPTION,
    {0},
};

static bool save_top(struct session *session, struct operands inputs, struct error *err)
{
    const struct classifier *classifier = session->options.classifier;
    size_t label = classifier->label_count - 1;
    struct buffer lines = {0};
    bool ok = (!settings.label || classifier_find_label(classifier, settings.label,
                                                        strlen(settings.label), &label, err)) &&
              results_check_name(session->output, ".db", err) &&
              results_may_replace(session->output, err) &&
              seeds_choose(session, inputs, label, settings.top, &lines, err) &&
              (corpus_is_path(session->output) || results_print(&lines, err));

    buffer_release(&lines);
    return ok;
}

/* A journal has null for what does not apply. */
static bool save_labels(struct session *session, struct operands inputs, struct error *err)
{
    json_t *list = session->options.classifier_count > 0 ? json_array() : json_null();

    for (size_t i = 0; i < session->options.classifier_count; i++) {
        const struct classifier *classifier = session->classifiers[i];

        json_append(&list,
                    json_pack("[os]", json_lossy_string(classifier->name, strlen(classifier->name)),
                              classifier->file->sha256));
    }
    return results_save(session, inputs,
                        json_pack("{so so}", "classifiers", list, "compact",
                                  session->options.compact ? json_true() : json_null()),
                        err);
}

static enum outcome classify(struct operands operands, struct error *err)
{
    struct session_settings *s = &session_settings;

    for (char *rest = s->classifiers; strsep(&rest, ",");)
        s->classifier_count++;
    if (!s->classifier && !s->classifiers)
        error_set(err, ERROR_INVALID, "expected --classifier FILE");
    else if (s->classifier && s->classifiers)
        error_set(err, ERROR_INVALID, "give --classifier or --classifiers, not both");
    else if (s->classifier_count > QUERY_MOST_CLASSIFIERS)
        error_set(err, ERROR_INVALID, "--classifiers takes at most %d", QUERY_MOST_CLASSIFIERS);
    else if (s->classifiers && (settings.top > 0 || settings.label))
        error_set(err, ERROR_INVALID, "--top and --label rank by one --classifier");
    else if (settings.label && settings.top == 0)
        error_set(err, ERROR_INVALID, "--label goes with --top N");
    else
        return session_run(QUERY_CLASSIFY, settings.top ? save_top : save_labels, operands, err);
    return OUTCOME_MISUSED;
}

const struct command classify_command = {
    .name = "classify",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Label programs with a classifier",
    .details = "Prints a JSON line for each program: its id, and what /v1/classify "
               "answers.\n" SESSION_RESUME_HELP "\n" SESSION_INPUT_HELP,
    .options = {{"Flags", specs, &session_settings},
                {"Ranking", top_specs, &settings},
                SESSION_GROUPS},
    .run = classify,
};
