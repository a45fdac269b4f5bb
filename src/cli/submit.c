/* The commands that work on a daemon's classifiers: submit, classifiers and delete. */
#include "interrupt.h"
#include "meter.h"
#include "results.h"
#include "syzencoder/base/environment.h"
#include "syzencoder/base/key.h"
#include "syzencoder/base/log.h"
#include "syzencoder/reach/submission.h"
#include "syzencoder/service/classifiers.h"

#include <stdlib.h>

#define AT(member) offsetof(struct settings, member)
#define ROUTE      "/v1/classifiers"

static struct settings {
    bool replace;
    double wait;
    char *targets, *server, *key_file, *api_key_file;
} settings;

static struct submission submission;

static const struct option_spec submit_specs[] = {
    {"reach", OPTION_TEXT, AT(targets), "F[,F...]",
     .help = "Label coverage by these waypoints, with the target last. The default is those that "
             "NAME has.",
     .flag_only = true},
    {"replace", OPTION_SWITCH, AT(replace),
     .help = "Set the labels of stored programs, even to lower ones.", .flag_only = true},
    {"wait", OPTION_REAL, AT(wait), "SECONDS", "60",
     "Keep trying a busy or absent daemon for this long.", .flag_only = true},
    {0},
};

static const struct option_spec daemon_specs[] = {
    {"server", OPTION_TEXT, AT(server), "URL",
     .help = "Use the daemon at this URL, HOST:PORT or unix:PATH. The default is "
             "SYZENCODER_LISTEN, or else " REMOTE_DEFAULT_ADDRESS ".",
     .flag_only = true},
    {"admin-key-file", OPTION_TEXT, AT(key_file), "FILE",
     .help = "Send the admin key in this file."},
    {0},
};

static const struct option_spec list_specs[] = {
    {"api-key-file", OPTION_TEXT, AT(api_key_file), "FILE",
     .help = "Send the API key in this file."},
    {0},
};

static const char *daemon_address(void)
{
    return settings.server ? settings.server
                           : environment_get("SYZENCODER_LISTEN", REMOTE_DEFAULT_ADDRESS);
}

static bool blame_daemon(struct error *err)
{
    error_prefix(err, "%s", remote_name(daemon_address()));
    if (err->kind == ERROR_UNAUTHENTICATED && !settings.key_file)
        error_prefix(err, "give --admin-key-file");
    return false;
}

/* `path` is the route of the classifier that the first operand names, or else of the list. */
typedef bool daemon_work(struct remote *remote, const char *path, struct operands operands,
                         struct error *err);

static enum outcome run_on_daemon(daemon_work *work, struct operands operands, struct error *err)
{
    const char *key_file = settings.key_file ? settings.key_file : settings.api_key_file;
    char path[sizeof ROUTE + CLASSIFIER_NAME_SIZE] = ROUTE, *key = NULL;

    if (operands.count > 0 && !classifier_check_name(operands.values[0], err))
        return OUTCOME_MISUSED;
    if (operands.count > 0)
        snprintf(path, sizeof path, ROUTE "/%s", operands.values[0]);
    if (key_file && !(key = key_read(key_file, err)))
        return OUTCOME_FAILED;

    struct remote *remote =
        remote_new(&(struct remote_settings){.address = daemon_address(), .key = key}, err);
    free(key);
    if (!remote)
        return err->kind == ERROR_INVALID ? OUTCOME_MISUSED : OUTCOME_FAILED;

    bool ok = work(remote, path, operands, err);
    remote_free(remote);
    return ok ? OUTCOME_DONE : OUTCOME_FAILED;
}

static bool add_example(void *meter, const struct reader_item *item, struct error *err)
{
    ((struct meter *)meter)->done = submission.accepted;
    meter_draw(meter);
    return submission_add(&submission, item, err);
}

static bool send_in_lull(void *context, struct error *err)
{
    struct submission *s = context;

    return (submission_flush(s) && !*s->stop) || error_set(err, ERROR_CANCELLED, "not read");
}

/* What comes before a bad line or Ctrl-C is sent, however the batches happen to fall. */
static bool send_all(struct remote *remote, const char *path, struct operands operands,
                     struct error *err)
{
    struct submission *s = &submission;
    const struct targets *targets = &s->labeller.targets;
    const struct reader_lull lull = {send_in_lull, s};
    struct reader *reader =
        reader_new(operands.values + 1, operands.count - 1, &inputs_filter, err);
    struct meter meter = {0};

    if (!reader)
        return false;
    s->remote = remote;
    s->path = path;
    reader_follow(reader, &lull);
    meter_start(&meter, 0);

    bool ok = reader_visit_rest(reader, add_example, &meter, s->stop, err);
    reader_free(reader);
    if (!submission_flush(s)) {
        *err = s->failure;
        ok = blame_daemon(err);
    }
    meter.done = s->accepted;
    meter_end(&meter);
    if (!ok && s->accepted > 0)
        log_warning("the first %zu programs are stored, and may be sent again", s->accepted);
    if (!ok)
        return false;
    /* A function may be yet to be reached, and only a positive ties a classifier to it. */
    if (targets->functions.programs > 0 && !targets_check_reached(targets, err))
        log_warning("%s", err->message);
    printf("{\"accepted\":%zu,\"positives\":%zu,\"added\":%zu,\"total\":%zu}\n", s->accepted,
           s->positives, s->added, s->total);
    return true;
}

static enum outcome submit(struct operands operands, struct error *err)
{
    enum outcome outcome = OUTCOME_MISUSED;

    submission = (struct submission){.replace = settings.replace, settings.wait, interrupt_watch()};
    inputs_filter.manager.coverage = MANAGER_COVERAGE_NEEDED;
    interrupt_break_reads();
    if (targets_split(&submission.labeller.targets, settings.targets, err))
        outcome = run_on_daemon(send_all, operands, err);
    else
        error_prefix(err, "--reach");
    submission_release(&submission);
    return outcome;
}

static bool print_list(struct remote *remote, const char *path, struct operands operands,
                       struct error *err)
{
    json_t *reply = remote_request_json(remote, path, NULL, err), *entry;
    struct buffer out = {0};
    size_t index;

    (void)operands;
    if (!reply)
        return blame_daemon(err);
    json_array_foreach (json_object_get(reply, "classifiers"), index, entry) {
        json_write(&out, json_incref(entry));
        buffer_puts(&out, "\n");
    }
    json_array_foreach (json_object_get(reply, "waiting"), index, entry) {
        json_write(&out, json_pack("{sO sn}", "name", entry, "version"));
        buffer_puts(&out, "\n");
    }
    json_decref(reply);
    return results_print(&out, err);
}

static enum outcome list_classifiers(struct operands operands, struct error *err)
{
    return run_on_daemon(print_list, operands, err);
}

static bool send_delete(struct remote *remote, const char *path, struct operands operands,
                        struct error *err)
{
    (void)operands;
    return remote_delete(remote, path, err) || blame_daemon(err);
}

static enum outcome delete_classifier(struct operands operands, struct error *err)
{
    return run_on_daemon(send_delete, operands, err);
}

const struct command submit_command = {
    .name = "submit",
    .operands = "NAME INPUT...",
    .fewest_operands = 2,
    .most_operands = SIZE_MAX,
    .summary = "Send examples to a daemon that learns",
    .details =
        "Adds programs, oldest first, to the examples of the classifier NAME in a daemon\n"
        "that has a state folder. Prints how many were accepted, how many of those were\n"
        "positives, how many were new, and the classifier's total.\n"
        "\n"
        "An INPUT is JSON Lines or CSV with \"program\", and a \"label\" or coverage. It may\n"
        "be of any size, and packed with gzip, xz or zstd; - is standard input. A bad\n"
        "line ends the run. A program counts once, so a run can be repeated. A running\n"
        "manager's http:// address stands for its corpus, with coverage.\n",
    .options = {{"Flags", submit_specs, &settings},
                {"Daemon", daemon_specs, &settings},
                INPUTS_GROUP},
    .run = submit,
};

const struct command classifiers_command = {
    .name = "classifiers",
    .operands = "",
    .summary = "List a daemon's classifiers",
    .details = "Prints a JSON line that describes each classifier of a daemon. One that has only\n"
               "examples so far has a \"version\" of null.\n",
    .options = {{"Flags", list_specs, &settings}, {"Daemon", daemon_specs, &settings}},
    .run = list_classifiers,
};

const struct command delete_command = {
    .name = "delete",
    .operands = "NAME",
    .fewest_operands = 1,
    .most_operands = 1,
    .summary = "Delete a daemon's classifier",
    .details = "Deletes the classifier NAME from a daemon and its replicas, with its examples\n"
               "and its history. This cannot be undone.\n",
    .options = {{"Daemon", daemon_specs, &settings}},
    .run = delete_classifier,
};
