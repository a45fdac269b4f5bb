/* What has happened to each classifier, and the stack of its versions. */
#include "store.h"

#include <string.h>

const char *const online_event_names[] = {"promoted",    "rejected",  "uploaded",
                                          "rolled_back", "withdrawn", NULL};

struct online_metrics store_metrics_at(sqlite3_stmt *row, int column)
{
    return (struct online_metrics){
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

static bool add_score(sqlite3 *db, int64_t entry, bool of_predecessor,
                      const struct online_metrics *m, struct error *err)
{
    return m->programs == 0 ||
           database_run(db, "INSERT OR IGNORE INTO scores VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                        SQL_VALUES(SQL_INTEGER(entry), SQL_INTEGER(of_predecessor),
                                   SQL_INTEGER(m->programs), SQL_INTEGER(m->positives),
                                   SQL_REAL(m->average_precision), SQL_REAL(m->loss),
                                   SQL_REAL(m->precision), SQL_REAL(m->recall),
                                   SQL_REAL(m->skip_share), SQL_REAL(m->skip_recall)),
                        err);
}

static bool forget_old_entries(sqlite3 *db, int64_t classifier, struct error *err)
{
    return database_run(
        db,
        "DELETE FROM history WHERE id IN (SELECT id FROM history WHERE classifier = ?1 "
        "AND id NOT IN (SELECT entry FROM versions) ORDER BY id DESC LIMIT -1 OFFSET ?2)",
        SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(ONLINE_MOST_HISTORY - STORE_MOST_VERSIONS)),
        err);
}

bool store_log(sqlite3 *db, int64_t classifier, const struct online_entry *entry, int64_t *id,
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
    return add_score(db, *id, false, &entry->metrics, err) &&
           add_score(db, *id, true, &entry->predecessor, err) &&
           database_run(db,
                        "UPDATE classifiers SET promotions = promotions + ?2, "
                        "rejections = rejections + ?3 WHERE id = ?1",
                        SQL_VALUES(SQL_INTEGER(classifier),
                                   SQL_INTEGER(entry->event == ONLINE_PROMOTED),
                                   SQL_INTEGER(entry->event == ONLINE_REJECTED)),
                        err) &&
           forget_old_entries(db, classifier, err);
}

bool store_score(sqlite3 *db, int64_t entry, const struct online_metrics *metrics,
                 const char *reason, struct error *err)
{
    return add_score(db, entry, false, metrics, err) &&
           (!reason || database_run(db, "UPDATE history SET reason = ?2 WHERE id = ?1",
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
    entry->metrics = store_metrics_at(row, 7);
    entry->predecessor = store_metrics_at(row, 15);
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

bool store_read_status(sqlite3 *db, int64_t classifier, struct online_status *status,
                       struct error *err)
{
    static const char entries[] =
        "SELECT event, at, version, reason, examples, h.positives, seconds, " STORE_METRICS(
            "own") ", " STORE_METRICS("old") " "
                                             "FROM (SELECT * FROM history WHERE classifier = ?1 "
                                             "ORDER BY id DESC LIMIT ?2) h "
                                             "LEFT JOIN scores own ON own.entry = h.id AND NOT "
                                             "own.of_predecessor "
                                             "LEFT JOIN scores old ON old.entry = h.id AND "
                                             "old.of_predecessor ORDER BY h.id";
    static const char calls[] =
        "SELECT name, weight FROM calls WHERE classifier = ?1 ORDER BY rank LIMIT ?2";

    return database_query(db, entries,
                          SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(ONLINE_MOST_HISTORY)),
                          read_entry, status, err) &&
           database_query(db, calls,
                          SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(ONLINE_MOST_CALLS)),
                          read_call, status, err);
}

static bool forget_calls(sqlite3 *db, int64_t classifier, struct error *err)
{
    return database_run(db, "DELETE FROM calls WHERE classifier = ?1",
                        SQL_VALUES(SQL_INTEGER(classifier)), err);
}

bool store_end_review(sqlite3 *db, int64_t classifier, const struct online_call *calls,
                      size_t count, struct error *err)
{
    bool ok = forget_calls(db, classifier, err);

    for (size_t i = 0; ok && i < count; i++)
        ok = database_run(db, "INSERT INTO calls VALUES (?, ?, ?, ?)",
                          SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(i),
                                     SQL_TEXT(calls[i].name), SQL_REAL(calls[i].weight)),
                          err);
    return ok && database_run(db, "UPDATE classifiers SET reviewed = 1 WHERE id = ?1",
                              SQL_VALUES(SQL_INTEGER(classifier)), err);
}

static bool read_version(sqlite3_stmt *row, void *data, struct error *err)
{
    struct stored_version *out = data;

    (void)err;
    out->entry = sqlite3_column_int64(row, 0);
    database_copy_text(out->version, sizeof out->version, row, 1);
    return true;
}

bool store_version_before(sqlite3 *db, int64_t classifier, int64_t entry,
                          struct stored_version *out, struct error *err)
{
    *out = (struct stored_version){0};
    return database_query(db,
                          "SELECT entry, version FROM versions v JOIN history ON id = entry "
                          "WHERE v.classifier = ?1 AND entry < ?2 AND length(file) > 0 "
                          "ORDER BY entry DESC LIMIT 1",
                          SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(entry)), read_version,
                          out, err);
}

/* The two newest of each classifier are kept before any others, and small ones before large. */
static bool drop_files(sqlite3 *db, size_t limit, struct error *err)
{
    return database_run(
        db,
        "WITH ranked AS (SELECT entry, length(file) AS size, max(2, row_number() OVER "
        "    (PARTITION BY classifier ORDER BY entry DESC)) AS age "
        "    FROM versions WHERE length(file) > 0), "
        "  summed AS (SELECT entry, sum(size) OVER (ORDER BY age, size, entry) AS total "
        "    FROM ranked) "
        "UPDATE versions SET file = NULL WHERE entry IN (SELECT entry FROM summed WHERE total > "
        "?1)",
        SQL_VALUES(SQL_INTEGER(limit)), err);
}

bool store_push_version(sqlite3 *db, int64_t classifier, int64_t entry, const struct buffer *file,
                        size_t limit, struct error *err)
{
    return database_run(db, "INSERT INTO versions VALUES (?, ?, ?)",
                        SQL_VALUES(SQL_INTEGER(entry), SQL_INTEGER(classifier),
                                   SQL_BLOB(file->data, file->size)),
                        err) &&
           database_run(db,
                        "DELETE FROM versions WHERE entry IN (SELECT entry FROM versions "
                        "WHERE classifier = ?1 ORDER BY entry DESC LIMIT -1 OFFSET ?2)",
                        SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(STORE_MOST_VERSIONS)),
                        err) &&
           drop_files(db, limit, err);
}

bool store_read_version(sqlite3 *db, int64_t entry, struct buffer *file, struct error *err)
{
    return database_bytes(db, file, "SELECT file FROM versions WHERE entry = ?1",
                          SQL_VALUES(SQL_INTEGER(entry)), err);
}

bool store_serve(sqlite3 *db, int64_t classifier, int64_t entry, int64_t seen_through,
                 struct error *err)
{
    return database_run(
               db,
               "UPDATE classifiers SET entry = ?2, reviewed = 0, round_reason = NULL, "
               "seen_through = min(?3, (SELECT coalesce(max(id), 0) FROM examples)) WHERE id = ?1",
               SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(entry), SQL_INTEGER(seen_through)),
               err) &&
           forget_calls(db, classifier, err) &&
           (entry == 0 ||
            database_run(db, "DELETE FROM versions WHERE classifier = ?1 AND entry > ?2",
                         SQL_VALUES(SQL_INTEGER(classifier), SQL_INTEGER(entry)), err));
}
