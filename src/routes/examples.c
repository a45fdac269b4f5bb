/* POST /v1/classifiers/NAME/examples */
#include "route.h"

#include "syzencoder/reach/labels.h"

#include <stdlib.h>
#include <string.h>

#define LARGEST_WEIGHT 1e6

struct submission {
    const struct exchange *exchange;
    struct labeller labeller;
    struct online_status *status; /* holds the targets' names, if an earlier batch gave them */
    struct online_example *examples;
    size_t count;
};

static void submission_release(struct submission *submission)
{
    for (size_t i = 0; i < submission->count; i++)
        free((void *)submission->examples[i].call_labels);
    free(submission->examples);
    free(submission->status);
    labeller_release(&submission->labeller);
}

static bool read_reach(struct targets *targets, const json_t *names, struct error *err)
{
    size_t index;
    const json_t *name;

    json_array_foreach (names, index, name) {
        /* A name with a NUL in it is as invalid as an empty one. */
        bool whole = strlen(json_string_value(name)) == json_string_length(name);

        if (!targets_add(targets, whole ? json_string_value(name) : "", err)) {
            error_prefix(err, "reach");
            return error_blame(err, "reach");
        }
    }
    return true;
}

static bool recall_reach(void *data, struct labeller *labeller, struct error *err)
{
    struct submission *submission = data;
    const struct exchange *exchange = submission->exchange;
    struct online_status *status = online_status(exchange->online, exchange->request.name, err);
    bool ok = status || err->kind == ERROR_NOT_FOUND;

    submission->status = status;
    labeller->waypoints = status ? status->summary.waypoints : 0;
    for (size_t i = 0; ok && i < labeller->waypoints && status->targets[i]; i++)
        ok = targets_add(&labeller->targets, status->targets[i], err);
    return ok;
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

static bool read_weight(double *weight, const json_t *value, struct error *err)
{
    *weight = !value || json_is_null(value) ? 1 : json_number_value(value);
    return (*weight >= 1 && *weight <= LARGEST_WEIGHT) ||
           error_set(err, ERROR_INVALID, "\"weight\" must be a number from 1 to %.0f",
                     LARGEST_WEIGHT);
}

static bool read_example(void *data, const json_t *record, struct error *err)
{
    struct submission *submission = data;
    struct labeller *labeller = &submission->labeller;
    struct online_example *example = &submission->examples[submission->count++];
    const json_t *program = json_object_get(record, "program");
    const json_t *weight = json_object_get(record, "weight");
    /* Parsing is dear, and a bare label does not need the number of calls. */
    bool is_bare = json_object_get(record, "label") && json_object_size(record) == 2U + !!weight;
    size_t calls = 0;

    if (!json_is_string(program))
        return error_set(err, ERROR_INVALID, "expected an object whose \"program\" is a string");
    example->program = (struct text){json_string_value(program), json_string_length(program)};
    if (!read_weight(&example->weight, weight, err) ||
        (!is_bare && !count_calls(&calls, example->program, err)))
        return false;
    if (!is_bare && calls == 0)
        return true;
    if (!labeller_read_json(labeller, record, calls, err))
        return false;
    example->label = labeller->depth;
    return !labeller->call_depths ||
           (example->call_labels = memory_copy(labeller->call_depths, calls, err));
}

static bool submit(struct submission *submission, struct online_receipt *receipt, struct error *err)
{
    const struct wire_request *request = &submission->exchange->request;
    struct targets *targets = &submission->labeller.targets;

    submission->examples =
        memory_new(json_array_size(request->inputs) + 1, sizeof *submission->examples, err);
    if (!submission->examples || !read_reach(targets, request->reach, err) ||
        !wire_for_each(request, "examples", false, read_example, submission, err) ||
        !targets_check_distinct(targets, err))
        return false;

    struct online_batch batch = {
        .examples = submission->examples,
        .count = submission->count,
        .waypoints = targets->list.count,
        .targets = targets->list.count > 0 ? targets->list.names : NULL,
        .skip_bad = request->skip_bad,
        .replace = request->replace,
    };
    return online_add(submission->exchange->online, request->name, &batch, receipt, err);
}

static bool add_examples(struct exchange *exchange, struct error *err)
{
    struct submission submission = {exchange,
                                    .labeller = {.recall = recall_reach, .context = &submission}};
    struct online_receipt receipt;
    bool ok = exchange_learns(exchange, err) && submit(&submission, &receipt, err);

    if (ok)
        buffer_printf(&exchange->reply, "{\"accepted\":%zu,\"added\":%zu,\"total\":%zu}",
                      receipt.accepted, receipt.added, receipt.total);
    submission_release(&submission);
    return ok;
}

const struct route examples_route = {
    .fields = TAKES(EXAMPLES) | TAKES(REACH) | TAKES(SKIP_BAD) | TAKES(REPLACE),
    .prepare = add_examples,
    .uses_store = true,
};
