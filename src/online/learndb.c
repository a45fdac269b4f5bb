/* Classifiers and their examples. */
#include "learndb.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_CLASSIFIERS = 1024, PURGED_AT_ONCE = 512 };

static size_t count_at(sqlite3_stmt *row, int column)
{
    return (size_t)sqlite3_column_int64(row, column);
}

/* Version 1 recorded no model, but the header of each stored classifier names its own. */
bool learndb_check_model(sqlite3 *db, const char *name, const char *sha256, struct error *err)
{
    static const char by_record[] =
        "SELECT name || ' (' || substr(sha256, 1, 16) || ')' FROM model "
        "WHERE sha256 != ?1 AND EXISTS (SELECT 1 FROM classifiers)";
    static const char by_files[] =
        "SELECT 'another model' WHERE (SELECT max(instr(header, CAST(?1 AS BLOB))) = 0 FROM "
        "  (SELECT substr(file, 1, 1 << 20) AS header FROM classifiers JOIN versions USING (entry))"
        "  WHERE instr(header, CAST('base_sha256' AS BLOB)))";
    struct buffer other = {0};
    int64_t tables, recorded = 0;
    bool ok =
        database_integer(db, &tables,
                         "SELECT count(*) FROM sqlite_master WHERE name IN ('versions', 'model')",
                         NULL, err) &&
        (tables < 2 || database_integer(db, &recorded, "SELECT 1 FROM model", NULL, err)) &&
        (tables == 0 || database_bytes(db, &other, recorded ? by_record : by_files,
                                       SQL_VALUES(SQL_TEXT(sha256)), err));

    if (ok && other.size > 0)
        ok = error_set(err, ERROR_INVALID,
                       "the state folder was made with %.100s, and this is %.100s (%.16s): start "
                       "with that model, use another --state-dir, or add --change-model once to "
                       "learn its classifiers again from their examples",
                       other.data, name, sha256);
    buffer_release(&other);
    return ok;
}

/* It writes nothing if the model is known, so a start works on a full disk. */
bool learndb_claim_model(sqlite3 *db, const char *name, const char *sha256, struct error *err)
{
    int64_t known;

    return database_integer(db, &known, "SELECT 1 FROM model WHERE sha256 = ?1",
                            SQL_VALUES(SQL_TEXT(sha256)), err) &&
           (known || database_run(db, "REPLACE INTO model (rowid, name, sha256) VALUES (1, ?, ?)",
                                  SQL_VALUES(SQL_TEXT(name), SQL_TEXT(sha256)), err));
}

bool learndb_claim_folder(sqlite3 *db, const char *path, bool *changed, struct error *err)
{
    const struct sql_value *values = SQL_VALUES(SQL_TEXT(path));
    int64_t state; /* 0 if none is recorded, 1 if it is this one, and else 2 */

    if (!database_integer(db, &state, "SELECT 1 + (path != ?1) FROM folder", values, err))
        return false;
    *changed = state == 2;
    return state == 1 ||
           database_run(db, "REPLACE INTO folder (rowid, path) VALUES (1, ?1)", values, err);
}

static bool read_record(sqlite3_stmt *row, void *data, struct error *err)
{
    struct record *record = data;
    struct online_summary *summary = &record->summary;

    (void)err;
    record->id = sqlite3_column_int64(row, 0);
    record->given_waypoints = min_size(count_at(row, 1), REACH_MOST_WAYPOINTS);
    record->deepest = min_size(count_at(row, 2), REACH_MOST_WAYPOINTS);
    summary->waypoints = max_size(max_size(record->given_waypoints, record->deepest), 1);
    record->fixed = count_at(row, 3);
    record->has_void = count_at(row, 4);
    summary->examples = count_at(row, 5);
    summary->positives = count_at(row, 6);
    record->relabels = count_at(row, 7);
    record->arrived = (struct arrivals){count_at(row, 8), count_at(row, 9)};
    record->last_round = (struct arrivals){count_at(row, 10), count_at(row, 11)};
    record->last_review = (struct arrivals){count_at(row, 12), count_at(row, 13)};
    database_copy_text(summary->reason, sizeof summary->reason, row, 14);
    summary->promotions = count_at(row, 15);
    summary->rejections = count_at(row, 16);
    database_copy_text(record->published, sizeof record->published, row, 17);
    record->entry = sqlite3_column_int64(row, 18);
    record->seen_through = sqlite3_column_int64(row, 19);
    record->learn_after = sqlite3_column_int64(row, 20);
    record->explained = count_at(row, 21);
    database_copy_text(summary->version, sizeof summary->version, row, 22);
    summary->trained_at = sqlite3_column_double(row, 23);
    record->chosen = count_at(row, 24);
    summary->metrics = learndb_score_at(row, 25);
    return true;
}

bool learndb_read(sqlite3 *db, struct record *record, const char *name, struct error *err)
{
    /* clang-format off */
    static const char sql[] =
        "SELECT c.id, steps, deepest, fixed, void_through > void_after, "
        "  c.examples, c.positives, relabels, arrived_examples, arrived_positives, "
        "  round_examples, round_positives, review_examples, review_positives, round_reason, "
        "  promotions, rejections, published, c.entry, seen_through, "
        "  (SELECT learn_after FROM versions INDEXED BY versions_in_order "
        "   WHERE classifier = c.id AND entry = c.entry), explained, h.version, h.at, "
        "  (SELECT event IN ('uploaded', 'rolled_back') FROM history WHERE classifier = c.id "
        "   AND event != 'rejected' ORDER BY id DESC LIMIT 1), " SCORE_COLUMNS("s") " "
        "FROM classifiers c LEFT JOIN history h ON h.id = c.entry "
        "LEFT JOIN scores s ON s.entry = c.entry AND kind != 1 "
        "WHERE name = ?1 ORDER BY kind DESC LIMIT 1";
    /* clang-format on */

    *record = (struct record){0};
    snprintf(record->summary.name, sizeof record->summary.name, "%s", name);
    return database_query(db, sql, SQL_VALUES(SQL_TEXT(name)), read_record, record, err);
}

bool learndb_require(sqlite3 *db, struct record *record, const char *name, struct error *err)
{
    int64_t count;

    if (!learndb_read(db, record, name, err))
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
           learndb_read(db, record, name, err);
}

bool learndb_names(sqlite3 *db, struct buffer *names, struct error *err)
{
    return database_bytes(
        db, names, "SELECT name || char(0) FROM classifiers WHERE name NOT LIKE '.%'", NULL, err);
}

bool learndb_delete(sqlite3 *db, const struct record *record, struct error *err)
{
    return !record->id ||
           (database_run(db, "UPDATE classifiers SET name = '.' || id WHERE id = ?1",
                         SQL_VALUES(SQL_INTEGER(record->id)), err) &&
            database_run(db, "REPLACE INTO deletions VALUES (?1)",
                         SQL_VALUES(SQL_TEXT(record->summary.name)), err) &&
            database_run(db, "DELETE FROM deletions WHERE rowid <= last_insert_rowid() - ?1",
                         SQL_VALUES(SQL_INTEGER(CLASSIFIER_MOST_DELETIONS)), err));
}

bool learndb_purge(sqlite3 *db, bool *done, struct error *err)
{
    if (!database_run(db,
                      "DELETE FROM examples WHERE id IN (SELECT e.id FROM classifiers c CROSS JOIN "
                      "examples e INDEXED BY examples_in_order ON classifier = c.id "
                      "WHERE name LIKE '.%' LIMIT ?1)",
                      SQL_VALUES(SQL_INTEGER(PURGED_AT_ONCE)), err))
        return false;
    *done = sqlite3_changes(db) < PURGED_AT_ONCE;
    return !*done || database_run(db, "DELETE FROM classifiers WHERE name LIKE '.%'", NULL, err);
}

static bool read_deletion(sqlite3_stmt *row, void *set, struct error *err)
{
    char name[CLASSIFIER_NAME_SIZE];

    (void)err;
    database_copy_text(name, sizeof name, row, 0);
    classifiers_note_deletion(set, name);
    return true;
}

bool learndb_restore_deletions(sqlite3 *db, struct classifiers *set, struct error *err)
{
    return database_query(db, "SELECT name FROM deletions ORDER BY rowid", NULL, read_deletion, set,
                          err);
}

bool learndb_read_targets(sqlite3 *db, int64_t classifier, struct buffer *targets,
                          struct error *err)
{
    return database_bytes(db, targets, "SELECT targets FROM classifiers WHERE id = ?1",
                          SQL_VALUES(SQL_INTEGER(classifier)), err);
}

bool learndb_set_waypoints(sqlite3 *db, int64_t classifier, size_t waypoints, const char *targets,
                           struct error *err)
{
    return database_run(
        db,
        "WITH newest (id) AS (SELECT coalesce(max(id), 0) FROM examples WHERE classifier = ?1) "
        "UPDATE classifiers SET steps = ?2, targets = coalesce(?3, targets), "
        "  void_after = iif(targets IS NULL, (SELECT id FROM newest), void_after), "
        "  void_through = iif(targets != ?3, (SELECT id FROM newest), void_through), "
        "  relabels = relabels + coalesce(targets != ?3, 0) WHERE id = ?1",
        SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(waypoints), SQL_TEXT(targets)), err);
}

bool learndb_end_round(sqlite3 *db, const struct record *start, const char *reason,
                       struct error *err)
{
    return database_run(db,
                        "UPDATE classifiers SET round_examples = ?2, round_positives = ?3, "
                        "round_reason = ?4 WHERE id = ?1",
                        SQL_VALUES(SQL_INTEGER(start->id), SQL_INTEGER(start->arrived.examples),
                                   SQL_INTEGER(start->arrived.positives), SQL_TEXT(reason)),
                        err);
}

bool learndb_add(sqlite3 *db, const struct record *record, const struct online_example *example,
                 size_t calls, bool replace, struct error *err)
{
    static const char drop_void[] =
        "DELETE FROM examples WHERE classifier = ?1 AND sha256 = ?2 AND EXISTS (SELECT 1 FROM "
        "classifiers c WHERE c.id = ?1 AND examples.id BETWEEN void_after + 1 AND void_through)";
    static const char add[] =
        "INSERT INTO examples (classifier, sha256, label, call_labels, program, weight) "
        "VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (classifier, sha256) DO UPDATE "
        "SET label = ?3, call_labels = ?4, weight = ?6, raised = NOT ?7 WHERE label < ?3 OR "
        "(?7 AND (label, call_labels, weight, raised) IS NOT (?3, ?4, ?6, 0))";
    struct digest digest = digest_of(example->program.data, example->program.size);
    struct sql_value id = SQL_INTEGER(record->id), key = SQL_BLOB(digest.bytes, DIGEST_SIZE);

    return (!record->has_void || database_run(db, drop_void, SQL_VALUES(id, key), err)) &&
           database_run(db, add,
                        SQL_VALUES(id, key, SQL_INTEGER(example->label),
                                   SQL_BLOB(example->call_labels, calls),
                                   SQL_BLOB(example->program.data, example->program.size),
                                   SQL_REAL(example->weight > 0 ? example->weight : 1),
                                   SQL_INTEGER(replace)),
                        err);
}

bool learndb_end_batch(sqlite3 *db, int64_t classifier, bool has_positive, bool replace,
                       struct error *err)
{
    return database_run(
        db,
        "UPDATE classifiers SET fixed = fixed OR (?2 AND steps > 0), deepest = iif(?3, "
        "(SELECT coalesce(max(label), 0) FROM examples WHERE classifier = ?1), deepest) "
        "WHERE id = ?1",
        SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(has_positive), SQL_INTEGER(replace)), err);
}

/*
 * The classifier that takes most room loses its oldest negatives, so what follows them is still a
 * true sample of its stream. Older positives stay, up to a quarter of its examples. So do a tenth
 * that are negatives, or it could learn no more.
 */
static bool evict_some(sqlite3 *db, struct error *err)
{
    static const char largest[] =
        "SELECT id FROM classifiers ORDER BY bytes + 100 * examples DESC LIMIT 1";
    static const char takes_negatives[] =
        "SELECT 10 * (examples - positives) > examples AND examples > 4 * (SELECT count(*) "
        "  FROM examples WHERE classifier = ?1 AND (label = 0) = 0 AND id <= evicted_through) "
        "FROM classifiers WHERE id = ?1";
    static const char drop[] =
        "DELETE FROM examples WHERE id IN (SELECT id FROM examples "
        "  WHERE classifier = ?1 AND (label = 0) = ?2 ORDER BY id "
        "  LIMIT (SELECT 16 + examples / 1000 FROM classifiers WHERE id = ?1))";
    static const char mark[] =
        "UPDATE classifiers SET evicted_through = coalesce((SELECT min(id) - 1 FROM examples "
        "  WHERE classifier = ?1 AND (label = 0) = 1), evicted_through) WHERE id = ?1";
    int64_t id, negatives;

    return database_integer(db, &id, largest, NULL, err) &&
           database_integer(db, &negatives, takes_negatives, SQL_VALUES(SQL_INTEGER(id)), err) &&
           database_run(db, drop, SQL_VALUES(SQL_INTEGER(id), SQL_INTEGER(negatives)), err) &&
           (sqlite3_changes(db) > 0 ||
            error_set(err, ERROR_TOO_LARGE, "--state-mb leaves no room for examples")) &&
           (!negatives || database_run(db, mark, SQL_VALUES(SQL_INTEGER(id)), err));
}

bool learndb_evict(sqlite3 *db, size_t limit, bool *dropped, struct error *err)
{
    bool purged = false;

    for (size_t size; database_size(db, &size, err);) {
        if (size <= limit)
            return true;
        *dropped |= purged;
        if (purged ? !evict_some(db, err) : !learndb_purge(db, &purged, err))
            return false;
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
    examples[listing->count++] =
        (struct listed_example){sqlite3_column_int64(row, 0), (float)sqlite3_column_double(row, 1),
                                (uint8_t)count_at(row, 2), count_at(row, 3), count_at(row, 4)};
    return true;
}

bool learndb_list(sqlite3 *db, int64_t classifier, struct example_filter filter,
                  struct listing *listing, struct error *err)
{
    return database_query(
        db,
        "SELECT * FROM (SELECT e.id, weight, label, raised, e.id <= evicted_through "
        "  FROM classifiers c JOIN examples e ON classifier = c.id WHERE c.id = ?1 AND e.id > ?2 "
        "  AND e.id < ?3 AND label >= ?4 AND e.id NOT BETWEEN void_after + 1 AND void_through "
        "  ORDER BY e.id DESC LIMIT ?5) ORDER BY id",
        SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(filter.after),
                   SQL_INTEGER(filter.before ? filter.before : INT64_MAX),
                   SQL_INTEGER(filter.least_label), SQL_INTEGER(filter.most)),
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

bool learndb_fetch(sqlite3 *db, int64_t id, struct stored_example *out, struct error *err)
{
    out->example = (struct online_example){0};
    buffer_truncate(&out->bytes, 0);
    return database_query(db, "SELECT label, program, call_labels FROM examples WHERE id = ?1",
                          SQL_VALUES(SQL_INTEGER(id)), read_example, out, err);
}
