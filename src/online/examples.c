/* A batch is cleaned and checked with no lock held, and then stored in one transaction. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>

#define LARGEST_PROGRAM (4 * MIB)

enum { FEWEST_TO_LEAP = 3 };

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
    struct buffer targets; /* each with a line end */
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
    return ok || (intake->batch->skip_bad && err->kind == ERROR_INVALID) ||
           blame_example(err, index);
}

static bool clean_batch(const struct online *online, struct intake *intake, struct error *err)
{
    const struct online_batch *batch = intake->batch;

    if (batch->waypoints > REACH_MOST_WAYPOINTS)
        return error_set(err, ERROR_INVALID, "there may be at most %d waypoints",
                         REACH_MOST_WAYPOINTS);
    for (size_t waypoint = 0; batch->targets && waypoint < batch->waypoints; waypoint++)
        buffer_printf(&intake->targets, "%s\n", batch->targets[waypoint]);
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
    bool ok = learndb_read_targets(db, record->id, &stored, err);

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

/* Labels for one set of waypoints mean nothing for another, so a positive fixes the set. */
static bool set_waypoints(sqlite3 *db, const struct record *record, const struct intake *intake,
                          struct error *err)
{
    size_t waypoints = intake->batch->waypoints, known = record->summary.waypoints;

    if (waypoints == 0)
        return true;
    if (record->fixed && !check_targets(db, record, &intake->targets, err))
        return false;
    if (record->fixed ? waypoints != known : waypoints < record->deepest)
        return error_set(err, ERROR_INVALID,
                         "%s has %zu waypoints, and not %zu: use another name, or delete it",
                         record->summary.name, known, waypoints);
    return learndb_set_waypoints(db, record->id, waypoints, intake->targets.data, err);
}

/*
 * Without waypoints, the deepest label sets their number. So a label is taken for a mistake if it
 * is rare, and leaps past a depth that no example has.
 */
static bool check_depth(const struct record *record, const size_t *counts, size_t label,
                        struct error *err)
{
    size_t deepest = record->given_waypoints > 0 ? record->given_waypoints : REACH_MOST_WAYPOINTS;

    if (label > deepest)
        return error_set(err, ERROR_INVALID,
                         "its label is waypoint %zu, and the deepest of %s is %zu", label,
                         record->summary.name, deepest);
    if (record->given_waypoints == 0 && label > record->summary.waypoints + 1 &&
        counts[label - 1] == 0 && counts[label] < FEWEST_TO_LEAP)
        return error_set(err, ERROR_INVALID,
                         "its label is waypoint %zu, but no example of %s has waypoint %zu: if it "
                         "is meant, name the waypoints in \"reach\"",
                         label, record->summary.name, label - 1);
    return true;
}

static bool store_batch(sqlite3 *db, const struct record *record, const struct intake *intake,
                        struct error *err)
{
    const struct online_batch *batch = intake->batch;
    size_t counts[REACH_MOST_WAYPOINTS + 1] = {0}; /* of each label */

    for (size_t i = 0; i < intake->count; i++)
        counts[min_size(batch->examples[intake->examples[i].index].label, REACH_MOST_WAYPOINTS)]++;
    for (const struct cleaned *c = intake->examples; c < intake->examples + intake->count; c++) {
        struct online_example example = batch->examples[c->index];

        if (!check_depth(record, counts, example.label, err))
            return blame_example(err, c->index);
        example.program = (struct text){intake->texts.data + c->text.start, span_length(c->text)};
        if (!learndb_add(db, record, &example, c->calls, batch->replace, err))
            return false;
    }
    return learndb_end_batch(db, record->id, counts[0] < intake->count, batch->replace, err);
}

bool online_add(struct online *online, const char *name, const struct online_batch *batch,
                struct online_receipt *receipt, struct error *err)
{
    struct intake intake = {batch, .count = 0};
    struct record before, after;
    bool ok = clean_batch(online, &intake, err);

    if (ok) {
        pthread_mutex_lock(&online->db_lock);
        ok = online_check_log(online, err) && online_begin(online, &before, name, err) &&
             learndb_require(online->db, &before, name, err) &&
             set_waypoints(online->db, &before, &intake, err) &&
             learndb_read(online->db, &before, name, err) &&
             store_batch(online->db, &before, &intake, err) && online_make_room(online, err) &&
             learndb_read(online->db, &after, name, err);
        if (ok)
            *receipt = (struct online_receipt){intake.count,
                                               after.arrived.examples - before.arrived.examples,
                                               after.summary.examples};
        ok = online_end(online, name, ok, err);
        pthread_mutex_unlock(&online->db_lock);
    }
    free(intake.examples);
    buffer_release(&intake.texts);
    buffer_release(&intake.targets);
    return ok;
}
