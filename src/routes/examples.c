/* POST /v1/classifiers/NAME/examples */
#include "route.h"

#include "syzencoder/reach/waypoints.h"

#include <stdlib.h>
#include <string.h>

struct submission {
    const struct exchange *exchange;
    struct waypoints waypoints;
    struct online_status *status; /* holds their names, if they are those of an earlier batch */
    struct online_example *examples;
    size_t count;
};

static void submission_free(struct submission *submission)
{
    for (size_t i = 0; i < submission->count; i++)
        free((void *)submission->examples[i].call_labels);
    free(submission->examples);
    free(submission->status);
    waypoints_release(&submission->waypoints);
    free(submission);
}

static bool read_reach(struct waypoints *waypoints, const json_t *names, struct error *err)
{
    size_t index;
    const json_t *name;

    json_array_foreach (names, index, name) {
        /* A name with a NUL in it is as invalid as an empty one. */
        bool whole = strlen(json_string_value(name)) == json_string_length(name);

        if (!waypoints_add(waypoints, whole ? json_string_value(name) : "", err)) {
            error_prefix(err, "reach");
            return error_blame(err, "reach");
        }
    }
    return true;
}

static bool recall_reach(struct submission *submission, struct error *err)
{
    const struct exchange *exchange = submission->exchange;
    struct online_status *status = online_status(exchange->online, exchange->request.name, err);
    bool ok = status || err->kind == ERROR_NOT_FOUND;

    submission->status = status;
    for (size_t i = 0; ok && status && i < status->summary.steps && status->targets[i]; i++)
        ok = waypoints_add(&submission->waypoints, status->targets[i], err);
    return ok && (submission->waypoints.count > 0 ||
                  error_set(err, ERROR_INVALID,
                            "it has coverage and no \"label\", so name a function in \"reach\""));
}

static bool label_by_coverage(struct submission *submission, struct online_example *example,
                              const json_t *record, size_t calls, struct error *err)
{
    struct waypoints *waypoints = &submission->waypoints;

    if ((waypoints->count == 0 && !recall_reach(submission, err)) ||
        !waypoints_label(waypoints, record, calls, err))
        return false;
    example->label = waypoints->label;
    return !waypoints->call_labels ||
           (example->call_labels = memory_copy(waypoints->call_labels, calls, err));
}

static bool read_call_labels(struct online_example *example, const json_t *list, size_t calls,
                             struct error *err)
{
    uint8_t *labels = memory_new(calls, sizeof *labels, err);

    example->call_labels = labels;
    return labels && waypoints_read_call_labels(labels, list, calls, example->label, err);
}

/* Text that is no program has none, and online_add() will say what is wrong with it. */
static bool count_calls(size_t *calls, struct text text, struct error *err)
{
    struct program program = {0};
    bool ok = program_parse(&program, text.data, text.size, false, err) &&
              program_check(&program, text.data, err);

    *calls = ok && program.call_count <= INPUT_MAX_CALLS ? program.call_count : 0;
    program_release(&program);
    return ok || err->kind != ERROR_MEMORY;
}

static const json_t *member_of(const json_t *record, const char *name)
{
    const json_t *value = json_object_get(record, name);

    return json_is_null(value) ? NULL : value;
}

static bool read_example(void *data, const json_t *record, struct error *err)
{
    struct submission *submission = data;
    struct online_example *example = &submission->examples[submission->count++];
    const json_t *program = member_of(record, "program"), *label = member_of(record, "label");
    const json_t *call_labels = member_of(record, "call_labels");
    bool by_coverage = coverage_is_in(record) && (!label || submission->exchange->request.reach);
    size_t calls = 0;

    if (!json_is_string(program))
        return error_set(err, ERROR_INVALID, "expected an object whose \"program\" is a string");
    if (!label && !by_coverage)
        return error_set(err, ERROR_INVALID, "it has neither a \"label\" nor coverage");
    example->program = (struct text){json_string_value(program), json_string_length(program)};
    if ((by_coverage || call_labels) && !count_calls(&calls, example->program, err))
        return false;
    if (by_coverage)
        return calls == 0 || label_by_coverage(submission, example, record, calls, err);
    return waypoints_read_label(&example->label, label, err) &&
           (calls == 0 || read_call_labels(example, call_labels, calls, err));
}

static bool submit(struct submission *submission, struct online_receipt *receipt, struct error *err)
{
    const struct wire_request *request = &submission->exchange->request;
    struct waypoints *waypoints = &submission->waypoints;

    submission->examples =
        memory_new(json_array_size(request->inputs) + 1, sizeof *submission->examples, err);
    if (!submission->examples || !read_reach(waypoints, request->reach, err) ||
        !wire_for_each(request, "examples", false, read_example, submission, err))
        return false;

    struct online_batch batch = {submission->examples, submission->count, waypoints->count,
                                 waypoints->count > 0 ? waypoints->names : NULL, request->skip_bad};
    return online_add(submission->exchange->online, request->name, &batch, receipt, err);
}

static bool add_examples(struct exchange *exchange, struct error *err)
{
    struct submission *submission =
        exchange_learns(exchange, err) ? memory_new(1, sizeof *submission, err) : NULL;
    struct online_receipt receipt;

    if (!submission)
        return false;
    submission->exchange = exchange;

    bool ok = submit(submission, &receipt, err);
    if (ok)
        buffer_printf(&exchange->reply, "{\"accepted\":%zu,\"added\":%zu,\"total\":%zu}",
                      receipt.accepted, receipt.added, receipt.total);
    submission_free(submission);
    return ok;
}

const struct route examples_route = {
    .fields = TAKES(EXAMPLES) | TAKES(REACH) | TAKES(SKIP_BAD),
    .prepare = add_examples,
    .uses_store = true,
};
