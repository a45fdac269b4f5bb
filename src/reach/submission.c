#include "syzencoder/reach/submission.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"

#include <limits.h>
#include <poll.h>

#define BATCH_BYTES MIB

enum { PAUSE_MS = 250, LONGEST_GATHERING_SECONDS = 1 };

/* A program counts once, so whatever may have arrived can be sent again. */
static json_t *request(struct submission *s, const char *suffix, const struct buffer *body,
                       struct error *err)
{
    double deadline = clock_seconds() + s->wait;
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s%s", s->path, suffix);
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
    const struct name_list *waypoints = &s->labeller.targets.list;
    struct buffer body = {0};

    buffer_puts(&body, s->replace ? "{\"replace\":true,\"examples\":[" : "{\"examples\":[");
    buffer_append(&body, s->batch.data + s->starts[first] + 1,
                  s->starts[end] - s->starts[first] - 1);
    for (size_t i = 0; i < waypoints->count; i++) {
        buffer_puts(&body, i == 0 ? "],\"reach\":[" : ",");
        json_write_string(&body, waypoints->names[i], strlen(waypoints->names[i]));
    }
    buffer_puts(&body, "]}");

    json_t *reply = buffer_check(&body, err) ? request(s, "/examples", &body, err) : NULL;
    bool ok = reply && (count_in(reply, "accepted") == end - first ||
                        error_set(err, ERROR_SYSTEM, "the reply is not a daemon's"));
    if (ok) {
        s->accepted += end - first;
        s->added += count_in(reply, "added");
        s->total = count_in(reply, "total");
    }
    json_decref(reply);
    buffer_release(&body);
    return ok;
}

bool submission_flush(struct submission *s)
{
    struct error err;

    if (s->failure.kind == ERROR_NONE)
        targets_check_distinct(&s->labeller.targets, &s->failure);
    for (size_t first = 0; s->failure.kind == ERROR_NONE && first < s->count;) {
        size_t count = min_size(s->count - first, SUBMISSION_BATCH >> s->halvings);

        if (send_examples(s, first, first + count, &err))
            first += count;
        else if (err.kind == ERROR_TOO_LARGE && count > 1)
            while ((size_t)SUBMISSION_BATCH >> s->halvings >= count)
                s->halvings++;
        else
            s->failure = err;
    }
    s->count = 0;
    buffer_truncate(&s->batch, 0);
    return s->failure.kind == ERROR_NONE;
}

static bool recall(void *context, struct labeller *labeller, struct error *err)
{
    struct submission *s = context;
    const json_t *name;
    size_t index;

    s->status = request(s, "", NULL, err);
    if (!s->status && err->kind != ERROR_NOT_FOUND) {
        s->failure = *err;
        return false;
    }
    labeller->waypoints = max_size(json_array_size(json_object_get(s->status, "labels")), 1) - 1;
    json_array_foreach (json_object_get(s->status, "targets"), index, name) {
        if (!targets_add(&labeller->targets, json_is_string(name) ? json_string_value(name) : "",
                         err))
            return false;
    }
    return true;
}

static bool write_example(struct submission *s, const struct program *program, json_t *weight,
                          struct error *err)
{
    const uint8_t *calls = s->labeller.call_depths;
    struct buffer *out = &s->batch;

    buffer_puts(out, ",{\"program\":");
    json_write_string(out, program->text.data, program->text.size);
    buffer_printf(out, ",\"label\":%zu", s->labeller.depth);
    if (weight) {
        buffer_puts(out, ",\"weight\":");
        json_write(out, json_incref(weight));
    }
    for (size_t i = 0; calls && i < program->call_count; i++)
        buffer_printf(out, "%s%u", i == 0 ? ",\"call_labels\":[" : ",", calls[i]);
    buffer_puts(out, calls ? "]}" : "}");
    if (!buffer_check(out, err))
        return false;
    if (s->count == 0)
        s->gathering_since = clock_seconds();
    s->starts[++s->count] = out->size;
    s->positives += s->labeller.depth > 0;
    return true;
}

static bool batch_is_due(const struct submission *s)
{
    return s->count == SUBMISSION_BATCH || s->batch.size >= BATCH_BYTES ||
           clock_seconds() - s->gathering_since >= LONGEST_GATHERING_SECONDS;
}

bool submission_add(struct submission *s, const struct reader_item *item, struct error *err)
{
    struct program program = {0};

    s->labeller.recall = recall;
    s->labeller.context = s;

    bool ok =
        program_parse(&program, item->text, item->size, false, err) &&
        program_check(&program, item->text, err) &&
        labeller_read(&s->labeller, item->record, item->coverage, program.call_count, err) &&
        write_example(s, &program, json_object_get(item->record, "weight"), err) &&
        (!batch_is_due(s) || submission_flush(s) || error_set(err, ERROR_CANCELLED, "not sent"));
    program_release(&program);
    return ok;
}

void submission_release(struct submission *s)
{
    labeller_release(&s->labeller);
    json_decref(s->status);
    buffer_release(&s->batch);
}
