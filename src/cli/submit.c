/* Coverage becomes labels here, so the daemon gets a small part of what the files hold. */
#include "command.h"
#include "inputs.h"
#include "interrupt.h"
#include "meter.h"
#include "syzencoder/base/clock.h"
#include "syzencoder/base/environment.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/key.h"
#include "syzencoder/base/log.h"
#include "syzencoder/formats/reader.h"
#include "syzencoder/reach/waypoints.h"
#include "syzencoder/remote/remote.h"
#include "syzencoder/service/classifiers.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#define AT(member)  offsetof(struct settings, member)
#define ROUTE       "/v1/classifiers/%s"
#define BATCH_BYTES MIB

enum { BATCH_EXAMPLES = 512, PAUSE_MS = 250 };

/* A slow pipe need not fill a batch. */
static const double longest_gathering = 1;

static struct settings {
    char *targets;
    char *server;
    char *key_file;
    double wait;
} settings;

static const struct option_spec specs[] = {
    {"reach", OPTION_TEXT, AT(targets), "F[,F...]",
     .help = "Label by coverage: whether a program reached this kernel function. Several are "
             "waypoints, with the target last. Without it, those that NAME already has.",
     .flag_only = true},
    {"server", OPTION_TEXT, AT(server), "URL",
     .help = "The daemon: a URL, HOST:PORT or unix:PATH. Without it, SYZENCODER_LISTEN, or "
             "else " REMOTE_DEFAULT_ADDRESS ".",
     .flag_only = true},
    {"admin-key-file", OPTION_TEXT, AT(key_file), "FILE", .help = "Holds the daemon's admin key."},
    {"wait", OPTION_REAL, AT(wait), "SECONDS", "60",
     "How long to keep trying a daemon that is busy, loading or restarting.", .flag_only = true},
    {0},
};

struct submission {
    const char *name, *address;
    const atomic_bool *stop;
    struct remote *remote;
    bool has_answered;
    struct waypoints waypoints;
    json_t *status; /* holds their names, if they are the daemon's */
    bool used_coverage;

    /* The examples not yet sent, as JSON. Each starts with a comma. */
    struct buffer batch;
    size_t starts[BATCH_EXAMPLES + 1];
    size_t count;
    double gathering_since;
    size_t most; /* in one request; it halves whenever the daemon finds one too large */

    bool broken; /* a request has failed for good */
    struct error failure;
    struct meter meter;
    size_t accepted, added, positives, total;
};

/* A program counts once, so whatever may have arrived can be sent again. */
static json_t *request(struct submission *s, const char *suffix, const struct buffer *body,
                       struct error *err)
{
    double deadline = clock_seconds() + settings.wait;
    char path[sizeof ROUTE "/examples" + CLASSIFIER_NAME_SIZE];

    snprintf(path, sizeof path, ROUTE "%s", s->name, suffix);
    for (;; poll(NULL, 0, PAUSE_MS)) {
        json_t *reply = remote_request_json(s->remote, path, body, err);

        s->has_answered |= remote_status(s->remote) != 0;
        if (reply || !s->has_answered || *s->stop || clock_seconds() >= deadline ||
            (err->kind != ERROR_BUSY && err->kind != ERROR_UNAVAILABLE))
            return reply;
    }
}

static size_t count_in(const json_t *reply, const char *name)
{
    return (size_t)json_integer_value(json_object_get(reply, name));
}

static bool send_examples(struct submission *s, size_t first, size_t end, struct error *err)
{
    struct buffer body = {0};

    buffer_puts(&body, "{\"examples\":[");
    buffer_append(&body, s->batch.data + s->starts[first] + 1,
                  s->starts[end] - s->starts[first] - 1);
    for (size_t i = 0; i < s->waypoints.count; i++) {
        buffer_puts(&body, i == 0 ? "],\"reach\":[" : ",");
        json_write_string(&body, s->waypoints.names[i], strlen(s->waypoints.names[i]));
    }
    buffer_puts(&body, "]}");

    json_t *reply = buffer_check(&body, err) ? request(s, "/examples", &body, err) : NULL;
    bool ok = reply && (count_in(reply, "accepted") == end - first ||
                        error_set(err, ERROR_SYSTEM, "the reply is not a daemon's"));
    if (ok) {
        s->accepted += end - first;
        s->meter.done = s->accepted;
        s->added += count_in(reply, "added");
        s->total = count_in(reply, "total");
        meter_draw(&s->meter);
    }
    json_decref(reply);
    buffer_release(&body);
    return ok;
}

static bool send_batch(struct submission *s)
{
    for (size_t first = 0; !s->broken && first < s->count;) {
        size_t count = min_size(s->count - first, s->most);

        if (send_examples(s, first, first + count, &s->failure))
            first += count;
        else if (s->failure.kind == ERROR_TOO_LARGE && count > 1)
            s->most = count / 2;
        else
            s->broken = true;
    }
    s->count = 0;
    buffer_truncate(&s->batch, 0);
    return !s->broken;
}

static bool ask_for_waypoints(struct submission *s, struct error *err)
{
    const json_t *name;
    size_t index;

    s->status = request(s, "", NULL, &s->failure);
    s->broken = !s->status && s->failure.kind != ERROR_NOT_FOUND;
    json_array_foreach (json_object_get(s->status, "targets"), index, name) {
        if (!waypoints_add(&s->waypoints, json_is_string(name) ? json_string_value(name) : "", err))
            return false;
    }
    return s->waypoints.count > 0 ||
           error_set(err, ERROR_INVALID,
                     "it has coverage and no \"label\", so name a function with --reach");
}

static bool is_given(const json_t *member)
{
    return member && !json_is_null(member);
}

/* Leaves the labels in `s->waypoints`. */
static bool find_label(struct submission *s, const json_t *record, size_t calls, struct error *err)
{
    struct waypoints *found = &s->waypoints;
    const json_t *label = json_object_get(record, "label");
    const json_t *call_labels = json_object_get(record, "call_labels");

    if (coverage_is_in(record) && (settings.targets || !is_given(label))) {
        s->used_coverage = true;
        return (found->count > 0 || ask_for_waypoints(s, err)) &&
               waypoints_label(found, record, calls, err);
    }
    if (!is_given(label))
        return error_set(err, ERROR_INVALID,
                         "expected a JSON line or a CSV row with a \"label\", or coverage");
    found->call_labels = is_given(call_labels) ? found->room : NULL;
    return waypoints_read_label(&found->label, label, err) &&
           (!found->call_labels ||
            waypoints_read_call_labels(found->room, call_labels, calls, found->label, err));
}

static bool write_example(struct submission *s, const struct program *program, struct error *err)
{
    const struct waypoints *labels = &s->waypoints;
    struct buffer *out = &s->batch;

    buffer_puts(out, ",{\"program\":");
    json_write_string(out, program->text.data, program->text.size);
    buffer_printf(out, ",\"label\":%zu", labels->label);
    for (size_t i = 0; labels->call_labels && i < program->call_count; i++)
        buffer_printf(out, "%s%u", i == 0 ? ",\"call_labels\":[" : ",", labels->call_labels[i]);
    buffer_puts(out, labels->call_labels ? "]}" : "}");
    if (!buffer_check(out, err))
        return false;
    if (s->count == 0)
        s->gathering_since = clock_seconds();
    s->starts[++s->count] = out->size;
    s->positives += labels->label > 0;
    return true;
}

static bool batch_is_due(const struct submission *s)
{
    return s->count == BATCH_EXAMPLES || s->batch.size >= BATCH_BYTES ||
           clock_seconds() - s->gathering_since >= longest_gathering;
}

static bool add_example(void *context, const struct reader_item *item, struct error *err)
{
    struct submission *s = context;
    struct program program = {0};
    bool ok = program_parse(&program, item->text, item->size, false, err) &&
              program_check(&program, item->text, err) &&
              find_label(s, item->record, program.call_count, err) &&
              write_example(s, &program, err) &&
              (!batch_is_due(s) || send_batch(s) || error_set(err, ERROR_CANCELLED, "not sent"));

    program_release(&program);
    return ok;
}

static bool send_in_lull(void *context, struct error *err)
{
    struct submission *s = context;

    return (send_batch(s) && !*s->stop) || error_set(err, ERROR_CANCELLED, "not read");
}

/* A function may be yet to be reached, so this is no error. */
static void warn_of_unreached(const struct submission *s)
{
    struct error unreached;

    for (size_t i = 0; s->used_coverage && i < s->waypoints.count; i++) {
        if (!function_table_require(&s->waypoints.functions, s->waypoints.names[i], &unreached))
            log_warning("%s", unreached.message);
    }
}

/* What comes before a bad line or Ctrl-C is sent, however the batches happen to fall. */
static bool send_all(struct submission *s, char *const *paths, size_t count, struct error *err)
{
    const struct reader_lull lull = {send_in_lull, s};
    struct reader *reader = reader_new(paths, count, &inputs_filter, err);

    if (!reader)
        return false;
    reader_follow(reader, &lull);
    meter_start(&s->meter, 0);

    bool ok = reader_visit_rest(reader, add_example, s, s->stop, err);
    reader_free(reader);
    if (!send_batch(s)) {
        *err = s->failure;
        ok = error_prefix(err, "%s", s->address);
    }
    meter_end(&s->meter);
    if (!ok && s->accepted > 0)
        log_warning("the first %zu programs are stored, and may be sent again", s->accepted);
    if (!ok)
        return false;
    warn_of_unreached(s);
    printf("{\"accepted\":%zu,\"positives\":%zu,\"added\":%zu,\"total\":%zu}\n", s->accepted,
           s->positives, s->added, s->total);
    return true;
}

static enum outcome connect_and_send(struct submission *s, struct operands operands,
                                     struct error *err)
{
    char *key = NULL;

    if (!classifier_check_name(s->name, err))
        return OUTCOME_MISUSED;
    if (!waypoints_split(&s->waypoints, settings.targets, err)) {
        error_prefix(err, "--reach");
        return OUTCOME_MISUSED;
    }
    if (settings.key_file && !(key = key_read(settings.key_file, err)))
        return OUTCOME_FAILED;
    s->remote = remote_new(&(struct remote_settings){.address = s->address, .key = key}, err);
    free(key);
    if (!s->remote)
        return err->kind == ERROR_INVALID ? OUTCOME_MISUSED : OUTCOME_FAILED;
    if (send_all(s, operands.values + 1, operands.count - 1, err))
        return OUTCOME_DONE;
    if (s->broken && s->failure.kind == ERROR_UNAUTHENTICATED && !settings.key_file)
        error_prefix(err, "give --admin-key-file");
    return OUTCOME_FAILED;
}

static enum outcome submit(struct operands operands, struct error *err)
{
    struct submission s = {
        .name = operands.values[0],
        .address = settings.server ? settings.server
                                   : environment_get("SYZENCODER_LISTEN", REMOTE_DEFAULT_ADDRESS),
        .stop = interrupt_watch(),
        .most = BATCH_EXAMPLES,
    };

    interrupt_break_reads();

    enum outcome outcome = connect_and_send(&s, operands, err);
    remote_free(s.remote);
    waypoints_release(&s.waypoints);
    json_decref(s.status);
    buffer_release(&s.batch);
    return outcome;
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
        "be of any size, and packed with gzip or xz; - is standard input. A bad line ends\n"
        "the run. A program counts once, so a run can be repeated.\n",
    .options = {{"Flags", specs, &settings}, INPUTS_GROUP},
    .run = submit,
};
