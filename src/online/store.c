/* Classifiers and their examples. */
#include "store.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_CLASSIFIERS = 1024, EVICTED_AT_ONCE = 16 };

static size_t count_at(sqlite3_stmt *row, int column)
{
    return (size_t)sqlite3_column_int64(row, column);
}

static bool read_record(sqlite3_stmt *row, void *data, struct error *err)
{
    struct record *record = data;
    struct online_summary *summary = &record->summary;

    (void)err;
    record->id = sqlite3_column_int64(row, 0);
    record->fixed_steps = min_size(count_at(row, 1), REACH_MOST_STEPS);
    summary->steps = min_size(count_at(row, 2), REACH_MOST_STEPS);
    summary->examples = count_at(row, 3);
    summary->positives = count_at(row, 4);
    record->arrived = (struct arrivals){count_at(row, 5), count_at(row, 6)};
    record->last_round = (struct arrivals){count_at(row, 7), count_at(row, 8)};
    database_copy_text(summary->reason, sizeof summary->reason, row, 9);
    summary->promotions = count_at(row, 10);
    summary->rejections = count_at(row, 11);
    record->entry = sqlite3_column_int64(row, 12);
    record->seen_through = sqlite3_column_int64(row, 13);
    record->reviewed = sqlite3_column_int(row, 14);
    database_copy_text(summary->version, sizeof summary->version, row, 15);
    summary->trained_at = sqlite3_column_double(row, 16);
    record->chosen = sqlite3_column_int(row, 17);
    summary->metrics = store_metrics_at(row, 18);
    return true;
}

bool store_read(sqlite3 *db, struct record *record, const char *name, struct error *err)
{
    static const char sql[] =
        "SELECT c.id, steps, max(steps, deepest, 1), c.examples, c.positives, arrived_examples, "
        "arrived_positives, round_examples, round_positives, round_reason, promotions, "
        "rejections, c.entry, seen_through, reviewed, h.version, h.at, "
        "(SELECT event IN ('uploaded', 'rolled_back') FROM history WHERE classifier = c.id "
        "  AND event != 'rejected' ORDER BY id DESC LIMIT 1), " STORE_METRICS(
            "s") " "
                 "FROM classifiers c LEFT JOIN history h ON h.id = c.entry "
                 "LEFT JOIN scores s ON s.entry = c.entry AND NOT s.of_predecessor WHERE name = ?1";

    *record = (struct record){0};
    snprintf(record->summary.name, sizeof record->summary.name, "%s", name);
    return database_query(db, sql, SQL_VALUES(SQL_TEXT(name)), read_record, record, err);
}

bool store_require(sqlite3 *db, struct record *record, const char *name, struct error *err)
{
    int64_t count;

    if (!store_read(db, record, name, err))
        return false;
    if (record->id)
        return true;
    if (!database_integer(db, &count, "SELECT count(*) FROM classifiers", NULL, err))
        return false;
    if (count >= MOST_CLASSIFIERS)
        return error_set(err, ERROR_TOO_LARGE, "the state folder has %d classifiers: delete one",
                         MOST_CLASSIFIERS);
    return database_run(db, "INSERT INTO classifiers (name) VALUES (?1)",
                        SQL_VALUES(SQL_TEXT(name)), err) &&
           store_read(db, record, name, err);
}

bool store_names(sqlite3 *db, struct buffer *names, struct error *err)
{
    return database_bytes(db, names, "SELECT name || char(0) FROM classifiers", NULL, err);
}

bool store_delete(sqlite3 *db, int64_t classifier, struct error *err)
{
    return database_run(db, "DELETE FROM classifiers WHERE id = ?1",
                        SQL_VALUES(SQL_INTEGER(classifier)), err);
}

bool store_read_targets(sqlite3 *db, int64_t classifier, struct buffer *targets, struct error *err)
{
    return database_bytes(db, targets, "SELECT targets FROM classifiers WHERE id = ?1",
                          SQL_VALUES(SQL_INTEGER(classifier)), err);
}

bool store_fix_steps(sqlite3 *db, int64_t classifier, size_t steps, const char *targets,
                     struct error *err)
{
    return database_run(
        db, "UPDATE classifiers SET steps = ?2, targets = coalesce(?3, targets) WHERE id = ?1",
        SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(steps), SQL_TEXT(targets)), err);
}

bool store_end_round(sqlite3 *db, const struct record *start, const char *reason, struct error *err)
{
    return database_run(db,
                        "UPDATE classifiers SET round_examples = ?2, round_positives = ?3, "
                        "round_reason = ?4 WHERE id = ?1",
                        SQL_VALUES(SQL_INTEGER(start->id), SQL_INTEGER(start->arrived.examples),
                                   SQL_INTEGER(start->arrived.positives), SQL_TEXT(reason)),
                        err);
}

bool store_add(sqlite3 *db, int64_t classifier, const struct online_example *example, size_t calls,
               struct error *err)
{
    struct digest digest = digest_of(example->program.data, example->program.size);

    return database_run(db,
                        "INSERT INTO examples (classifier, sha256, label, call_labels, program) "
                        "VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (classifier, sha256) DO UPDATE "
                        "SET label = ?3, call_labels = ?4, raised = 1 WHERE label < ?3",
                        SQL_VALUES(SQL_INTEGER(classifier), SQL_BLOB(digest.bytes, DIGEST_SIZE),
                                   SQL_INTEGER(example->label),
                                   SQL_BLOB(example->call_labels, calls),
                                   SQL_BLOB(example->program.data, example->program.size)),
                        err);
}

/*
 * The classifier that takes most room pays. Its oldest negatives go first, but a tenth of its
 * examples stay negatives, or it could learn no more.
 */
bool store_evict(sqlite3 *db, size_t limit, size_t *dropped, struct error *err)
{
    static const char sql[] =
        "WITH largest AS (SELECT id, 10 * (examples - positives) > examples AS spare_negatives "
        "  FROM classifiers ORDER BY bytes + 100 * examples DESC LIMIT 1) "
        "DELETE FROM examples WHERE id IN (SELECT id FROM examples "
        "  WHERE classifier = (SELECT id FROM largest) "
        "  AND (label = 0) = (SELECT spare_negatives FROM largest) ORDER BY id LIMIT ?1)";

    for (size_t size; database_size(db, &size, err);) {
        if (size <= limit)
            return true;
        if (!database_run(db, sql, SQL_VALUES(SQL_INTEGER(EVICTED_AT_ONCE)), err))
            return false;
        if (sqlite3_changes(db) == 0)
            return error_set(err, ERROR_TOO_LARGE, "--state-mb leaves no room for examples");
        *dropped += (size_t)sqlite3_changes(db);
    }
    return false;
}

static bool list_example(sqlite3_stmt *row, void *data, struct error *err)
{
    struct listing *listing = data;
    struct listed_example *examples = memory_grow(listing->examples, &listing->capacity,
                                                  listing->count + 1, sizeof *examples, err);

    if (!examples)
        return false;
    listing->examples = examples;
    examples[listing->count++] = (struct listed_example){
        sqlite3_column_int64(row, 0), (uint8_t)count_at(row, 1), sqlite3_column_int(row, 2)};
    return true;
}

bool store_list(sqlite3 *db, int64_t classifier, struct store_filter filter,
                struct listing *listing, struct error *err)
{
    return database_query(
        db,
        "SELECT * FROM (SELECT id, label, raised FROM examples WHERE classifier = ?1 AND id > ?2 "
        "AND id < ?3 AND label >= ?4 AND raised >= ?5 ORDER BY id DESC LIMIT ?6) ORDER BY id",
        SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(filter.after),
                   SQL_INTEGER(filter.before ? filter.before : INT64_MAX),
                   SQL_INTEGER(filter.least_label), SQL_INTEGER(filter.only_raised),
                   SQL_INTEGER(filter.most)),
        list_example, listing, err);
}

static bool read_example(sqlite3_stmt *row, void *data, struct error *err)
{
    struct stored_example *out = data;
    size_t size = (size_t)sqlite3_column_bytes(row, 1);

    if (!database_append(&out->bytes, row, 1, err) || !database_append(&out->bytes, row, 2, err))
        return false;
    out->call_label_count = out->bytes.size - size;
    out->example = (struct online_example){
        .program = {out->bytes.data, size},
        .label = count_at(row, 0),
        .call_labels = out->call_label_count ? (const uint8_t *)out->bytes.data + size : NULL,
    };
    return true;
}

bool store_fetch(sqlite3 *db, int64_t id, struct stored_example *out, struct error *err)
{
    out->example = (struct online_example){0};
    buffer_truncate(&out->bytes, 0);
    return database_query(db, "SELECT label, program, call_labels FROM examples WHERE id = ?1",
                          SQL_VALUES(SQL_INTEGER(id)), read_example, out, err);
}
