/* A batch is cleaned and checked with no lock held, and then stored in one transaction. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>

#define LARGEST_PROGRAM (4 * MIB)

struct cleaned {
    size_t index;     /* in the batch */
    struct span text; /* in the intake's `texts` */
    size_t calls;
};

struct intake {
    const struct online_batch *batch;
    struct cleaned *examples;
    size_t count;
    struct buffer texts;
    struct buffer targets; /* as the store keeps them */
};

static bool blame_example(struct error *err, size_t index)
{
    error_prefix(err, "examples[%zu]", index);
    return error_blame(err, "examples");
}

static bool check_size(const struct online *online, const struct program *program,
                       struct error *err)
{
    size_t most = min_size(LARGEST_PROGRAM, online_quarter(online));

    if (program->text.size > most)
        return error_set(err, ERROR_TOO_LARGE, "the program has over %zu bytes", most);
    return program->call_count <= INPUT_MAX_CALLS ||
           error_set(err, ERROR_TOO_LARGE, "the program has over %d calls", INPUT_MAX_CALLS);
}

static bool clean_example(const struct online *online, struct intake *intake, size_t index,
                          struct error *err)
{
    struct text source = intake->batch->examples[index].program;
    struct program program = {0};
    bool ok = program_parse(&program, source.data, source.size, false, err) &&
              program_check(&program, source.data, err) && check_size(online, &program, err);

    if (ok) {
        size_t start = intake->texts.size;

        buffer_append(&intake->texts, program.text.data, program.text.size);
        intake->examples[intake->count++] =
            (struct cleaned){index, {start, intake->texts.size}, program.call_count};
    }
    program_release(&program);
    return ok || (intake->batch->skip_bad && err->kind != ERROR_MEMORY) ||
           blame_example(err, index);
}

static bool clean_batch(const struct online *online, struct intake *intake, struct error *err)
{
    const struct online_batch *batch = intake->batch;

    if (batch->steps > REACH_MOST_STEPS)
        return error_set(err, ERROR_INVALID, "there may be at most %d waypoints", REACH_MOST_STEPS);
    for (size_t step = 0; batch->targets && step < batch->steps; step++)
        buffer_printf(&intake->targets, "%s\n", batch->targets[step]);
    intake->examples = memory_new(batch->count, sizeof *intake->examples, err);

    bool ok = intake->examples != NULL;
    for (size_t i = 0; ok && i < batch->count; i++)
        ok = clean_example(online, intake, i, err);
    return ok && buffer_check(&intake->texts, err) && buffer_check(&intake->targets, err);
}

static bool check_targets(sqlite3 *db, const struct record *record, const struct buffer *given,
                          struct error *err)
{
    struct buffer stored = {0};
    bool ok = store_read_targets(db, record->id, &stored, err);

    if (ok && given->size > 0 && stored.size > 0 && strcmp(given->data, stored.data) != 0) {
        buffer_truncate(&stored, stored.size - 1);
        for (char *end = stored.data; (end = strchr(end, '\n'));)
            *end = ',';
        error_set(err, ERROR_INVALID, "%s learns to reach %.300s: use another name, or delete it",
                  record->summary.name, stored.data);
        ok = error_blame(err, "reach");
    }
    buffer_release(&stored);
    return ok;
}

/* Labels for one set of waypoints mean nothing for another. */
static bool fix_steps(sqlite3 *db, struct record *record, const struct intake *intake,
                      struct error *err)
{
    size_t steps = intake->batch->steps, known = record->summary.steps;

    if (steps == 0)
        return true;
    if (!check_targets(db, record, &intake->targets, err))
        return false;
    if (record->fixed_steps ? steps != known : steps < known)
        return error_set(err, ERROR_INVALID,
                         "%s has %zu waypoints, and not %zu: use another name, or delete it",
                         record->summary.name, known, steps);
    record->fixed_steps = steps;
    return store_fix_steps(db, record->id, steps, intake->targets.data, err);
}

static bool store_batch(sqlite3 *db, const struct record *record, const struct intake *intake,
                        struct error *err)
{
    size_t deepest = record->fixed_steps ? record->fixed_steps : REACH_MOST_STEPS;

    for (const struct cleaned *c = intake->examples; c < intake->examples + intake->count; c++) {
        struct online_example example = intake->batch->examples[c->index];

        if (example.label > deepest) {
            error_set(err, ERROR_INVALID, "its label is waypoint %zu, and the deepest of %s is %zu",
                      example.label, record->summary.name, deepest);
            return blame_example(err, c->index);
        }
        example.program = (struct text){intake->texts.data + c->text.start, span_length(c->text)};
        if (!store_add(db, record->id, &example, c->calls, err))
            return false;
    }
    return true;
}

bool online_add(struct online *online, const char *name, const struct online_batch *batch,
                struct online_receipt *receipt, struct error *err)
{
    struct intake intake = {batch, .count = 0};
    struct record before, after;
    bool ok = clean_batch(online, &intake, err);

    if (ok) {
        ok = online_begin(online, &before, name, err) &&
             store_require(online->db, &before, name, err) &&
             fix_steps(online->db, &before, &intake, err) &&
             store_batch(online->db, &before, &intake, err) && online_make_room(online, err) &&
             store_read(online->db, &after, name, err);
        if (ok)
            *receipt = (struct online_receipt){intake.count,
                                               after.arrived.examples - before.arrived.examples,
                                               after.summary.examples};
        ok = online_end(online, name, ok, err);
    }
    free(intake.examples);
    buffer_release(&intake.texts);
    buffer_release(&intake.targets);
    return ok;
}
