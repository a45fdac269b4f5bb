/* What has happened to each classifier, and the stack of its versions. */
#include "learndb.h"

#include <string.h>

enum score_kind { OWN_SCORE, PREDECESSOR_SCORE, NEWEST_SCORE };

const char *const online_event_names[] = {"promoted",    "rejected",  "uploaded",
                                          "rolled_back", "withdrawn", NULL};

struct reach_metrics learndb_score_at(sqlite3_stmt *row, int column)
{
    return (struct reach_metrics){
        .programs = (size_t)sqlite3_column_int64(row, column),
        .positives = (size_t)sqlite3_column_int64(row, column + 1),
        .average_precision = sqlite3_column_double(row, column + 2),
        .loss = sqlite3_column_double(row, column + 3),
        .precision = sqlite3_column_double(row, column + 4),
        .recall = sqlite3_column_double(row, column + 5),
        .skip_share = sqlite3_column_double(row, column + 6),
        .skip_recall = sqlite3_column_double(row, column + 7),
    };
}

static bool add_score(sqlite3 *db, int64_t entry, enum score_kind kind,
                      const struct reach_metrics *m, struct error *err)
{
    return m->programs == 0 ||
           database_run(db, "REPLACE INTO scores VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                        SQL_VALUES(SQL_INTEGER(entry), SQL_INTEGER(kind), SQL_INTEGER(m->programs),
                                   SQL_INTEGER(m->positives), SQL_REAL(m->average_precision),
                                   SQL_REAL(m->loss), SQL_REAL(m->precision), SQL_REAL(m->recall),
                                   SQL_REAL(m->skip_share), SQL_REAL(m->skip_recall)),
                        err);
}

static bool forget_old_entries(sqlite3 *db, int64_t classifier, struct error *err)
{
    return database_run(
        db,
        "DELETE FROM history WHERE id IN (SELECT id FROM history WHERE classifier = ?1 "
        "AND id NOT IN (SELECT entry FROM versions) ORDER BY id DESC LIMIT -1 OFFSET ?2)",
        SQL_VALUES(SQL_INTEGER(classifier),
                   SQL_INTEGER(ONLINE_MOST_HISTORY - LEARNDB_MOST_VERSIONS - 1)),
        err);
}

bool learndb_log(sqlite3 *db, int64_t classifier, const struct online_entry *entry, int64_t *id,
                 struct error *err)
{
    if (!database_run(db,
                      "INSERT INTO history SELECT NULL, id, ?2, ?3, ?4, ?5, examples, positives, "
                      "?6 FROM classifiers WHERE id = ?1",
                      SQL_VALUES(SQL_INTEGER(classifier),
                                 SQL_TEXT(online_event_names[entry->event]), SQL_REAL(entry->at),
                                 SQL_TEXT(entry->version), SQL_TEXT(entry->reason),
                                 SQL_REAL(entry->seconds)),
                      err))
        return false;
    *id = sqlite3_last_insert_rowid(db);
    return add_score(db, *id, OWN_SCORE, &entry->metrics, err) &&
           add_score(db, *id, PREDECESSOR_SCORE, &entry->predecessor, err) &&
           database_run(db,
                        "UPDATE classifiers SET promotions = promotions + ?2, "
                        "rejections = rejections + ?3 WHERE id = ?1",
                        SQL_VALUES(SQL_INTEGER(classifier),
                                   SQL_INTEGER(entry->event == ONLINE_PROMOTED),
                                   SQL_INTEGER(entry->event == ONLINE_REJECTED)),
                        err) &&
           forget_old_entries(db, classifier, err);
}

bool learndb_score(sqlite3 *db, int64_t entry, const struct reach_metrics *metrics,
                   const char *reason, struct error *err)
{
    int64_t scored;

    return database_integer(db, &scored, "SELECT 1 FROM scores WHERE entry = ?1",
                            SQL_VALUES(SQL_INTEGER(entry)), err) &&
           add_score(db, entry, scored ? NEWEST_SCORE : OWN_SCORE, metrics, err) &&
           (scored || metrics->programs == 0 ||
            database_run(db, "UPDATE history SET reason = ?2 WHERE id = ?1",
                         SQL_VALUES(SQL_INTEGER(entry), SQL_TEXT(reason)), err));
}

static bool read_entry(sqlite3_stmt *row, void *data, struct error *err)
{
    struct online_status *status = data;
    struct online_entry *entry = &status->history[status->history_count++];
    char event[16];

    (void)err;
    database_copy_text(event, sizeof event, row, 0);
    while (entry->event < ONLINE_WITHDRAWN && strcmp(event, online_event_names[entry->event]) != 0)
        entry->event++;
    entry->at = sqlite3_column_double(row, 1);
    database_copy_text(entry->version, sizeof entry->version, row, 2);
    database_copy_text(entry->reason, sizeof entry->reason, row, 3);
    entry->examples = (size_t)sqlite3_column_int64(row, 4);
    entry->positives = (size_t)sqlite3_column_int64(row, 5);
    entry->seconds = sqlite3_column_double(row, 6);
    entry->metrics = learndb_score_at(row, 7);
    entry->predecessor = learndb_score_at(row, 15);
    return true;
}

static bool read_call(sqlite3_stmt *row, void *data, struct error *err)
{
    struct online_status *status = data;
    struct online_call *call = &status->calls[status->call_count++];

    (void)err;
    database_copy_text(call->name, sizeof call->name, row, 0);
    call->weight = sqlite3_column_double(row, 1);
    return true;
}

bool learndb_read_status(sqlite3 *db, int64_t classifier, struct online_status *status,
                         struct error *err)
{
    /* clang-format off */
    static const char entries[] =
        "SELECT event, at, version, reason, examples, h.positives, seconds, "
        SCORE_COLUMNS("own") ", " SCORE_COLUMNS("old") " "
        "FROM (SELECT * FROM history WHERE classifier = ?1 ORDER BY id DESC LIMIT ?2) h "
        "LEFT JOIN scores own ON own.entry = h.id AND own.kind = 0 "
        "LEFT JOIN scores old ON old.entry = h.id AND old.kind = 1 ORDER BY h.id";
    /* clang-format on */
    static const char calls[] =
        "SELECT name, weight FROM calls WHERE classifier = ?1 ORDER BY rank LIMIT ?2";

    return database_query(db, entries,
                          SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(ONLINE_MOST_HISTORY)),
                          read_entry, status, err) &&
           database_query(db, calls,
                          SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(ONLINE_MOST_CALLS)),
                          read_call, status, err);
}

bool learndb_end_review(sqlite3 *db, const struct record *start, const struct online_call *calls,
                        size_t count, struct error *err)
{
    bool ok = true;

    for (size_t i = 0; ok && i < count; i++)
        ok = database_run(db, "REPLACE INTO calls VALUES (?, ?, ?, ?)",
                          SQL_VALUES(SQL_INTEGER(start->id), SQL_INTEGER(i),
                                     SQL_TEXT(calls[i].name), SQL_REAL(calls[i].weight)),
                          err);
    return ok &&
           database_run(db,
                        "UPDATE classifiers SET explained = 1, review_examples = ?2, "
                        "review_positives = ?3 WHERE id = ?1",
                        SQL_VALUES(SQL_INTEGER(start->id), SQL_INTEGER(start->arrived.examples),
                                   SQL_INTEGER(start->arrived.positives)),
                        err);
}

static bool read_version(sqlite3_stmt *row, void *data, struct error *err)
{
    struct stored_version *out = data;

    out->entry = sqlite3_column_int64(row, 0);
    database_copy_text(out->version, sizeof out->version, row, 1);
    return database_append(&out->file, row, 2, err);
}

bool learndb_version_before(sqlite3 *db, int64_t classifier, int64_t entry,
                            struct stored_version *out, struct error *err)
{
    out->entry = 0;
    buffer_truncate(&out->file, 0);
    return database_query(db,
                          "SELECT entry, version, file FROM versions v JOIN history ON id = entry "
                          "WHERE v.classifier = ?1 AND entry < ?2 AND length(file) > 0 "
                          "ORDER BY entry DESC LIMIT 1",
                          SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(entry)), read_version,
                          out, err);
}

/*
 * An upload that no longer serves has no other copy, so each classifier's newest is kept first.
 * Then come the two newest files of each event, and small ones before large.
 */
static bool drop_files(sqlite3 *db, size_t limit, struct error *err)
{
    return database_run(
        db,
        "WITH kept AS (SELECT v.entry, length(file) AS size, "
        "    event = 'uploaded' AND v.entry < c.entry AS only_copy, "
        "    row_number() OVER (PARTITION BY c.id, event ORDER BY v.entry DESC) AS age "
        "    FROM versions v JOIN history h ON h.id = v.entry "
        "    JOIN classifiers c ON c.id = v.classifier WHERE length(file) > 0), "
        "  summed AS (SELECT entry, sum(size) OVER "
        "    (ORDER BY only_copy AND age = 1 DESC, max(2, age), size, entry) AS total FROM kept) "
        "UPDATE versions SET file = NULL "
        "WHERE entry IN (SELECT entry FROM summed WHERE total > ?1)",
        SQL_VALUES(SQL_INTEGER(limit)), err);
}

/* Rounds never push the newest upload off the stack, since it could not be learnt again. */
bool learndb_push_version(sqlite3 *db, const struct record *record, const struct buffer *file,
                          size_t limit, struct error *err)
{
    return database_run(db, "INSERT INTO versions VALUES (?, ?, ?, ?)",
                        SQL_VALUES(SQL_INTEGER(record->entry), SQL_INTEGER(record->id),
                                   SQL_BLOB(file->data, file->size),
                                   SQL_INTEGER(record->learn_after)),
                        err) &&
           database_run(db,
                        "DELETE FROM versions WHERE entry IN (SELECT entry FROM versions "
                        "WHERE classifier = ?1 ORDER BY entry DESC LIMIT -1 OFFSET ?2) AND entry "
                        "IS NOT (SELECT max(entry) FROM versions v JOIN history ON id = entry "
                        "WHERE v.classifier = ?1 AND event = 'uploaded')",
                        SQL_VALUES(SQL_INTEGER(record->id), SQL_INTEGER(LEARNDB_MOST_VERSIONS)),
                        err) &&
           drop_files(db, limit, err);
}

bool learndb_has_file(sqlite3 *db, int64_t entry, bool *kept, struct error *err)
{
    int64_t size;
    bool ok = database_integer(db, &size, "SELECT length(file) FROM versions WHERE entry = ?1",
                               SQL_VALUES(SQL_INTEGER(entry)), err);

    *kept = size > 0;
    return ok;
}

bool learndb_serve(sqlite3 *db, int64_t classifier, int64_t entry, int64_t seen_through,
                   struct error *err)
{
    struct sql_value id = SQL_INTEGER(classifier), top = SQL_INTEGER(entry);

    return database_run(
               db,
               "UPDATE classifiers SET entry = ?2, explained = 0, round_reason = NULL, "
               "seen_through = min(?3, (SELECT coalesce(max(id), 0) FROM examples)) WHERE id = ?1",
               SQL_VALUES(id, top, SQL_INTEGER(seen_through)), err) &&
           database_run(db, "DELETE FROM calls WHERE classifier = ?1", SQL_VALUES(id), err) &&
           database_run(db,
                        "DELETE FROM deletions "
                        "WHERE name = (SELECT name FROM classifiers WHERE id = ?1)",
                        SQL_VALUES(id), err) &&
           database_run(db, "DELETE FROM versions WHERE classifier = ?1 AND ?2 > 0 AND entry > ?2",
                        SQL_VALUES(id, top), err);
}

bool learndb_set_published(sqlite3 *db, int64_t classifier, const char *version, struct error *err)
{
    return database_run(db, "UPDATE classifiers SET published = ?2 WHERE id = ?1",
                        SQL_VALUES(SQL_INTEGER(classifier), SQL_TEXT(version)), err);
}
