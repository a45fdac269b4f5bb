/*
 * learning.db says which version serves. The classifier folder holds a published copy: a change is
 * committed first, and only then takes the old file's place. The record also has the version that
 * was last published, so the file in the folder is always one of these:
 *
 *   the version that serves            nothing is to be done
 *   neither that nor the published     someone put it there: it is an upload
 *   the published, after a crash       the version that serves is published again
 *   damaged or missing at the start    likewise
 *   removed before a SIGHUP            the classifier is withdrawn, and keeps its versions
 */
#include "internal.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>

/* SQLite takes no value of a gigabyte. */
#define LARGEST_KEPT_FILE (512 * MIB)

static struct online_entry entry_of(enum online_event event, const char *version,
                                    const char *reason)
{
    struct online_entry entry = {event, .at = clock_unix_seconds()};

    snprintf(entry.version, sizeof entry.version, "%s", version);
    snprintf(entry.reason, sizeof entry.reason, "%s", reason);
    return entry;
}

static bool push(struct online *online, struct record next, const struct online_entry *entry,
                 const struct buffer *file, struct error *err)
{
    return learndb_log(online->db, next.id, entry, &next.entry, err) &&
           learndb_push_version(online->db, &next, file, online_quarter(online), err) &&
           learndb_serve(online->db, next.id, next.entry, next.seen_through, err) &&
           online_make_room(online, err);
}

/* A version on its way to the folder. */
struct publication {
    struct online *online;
    const struct record *record;
    const char *version;
    int64_t rollback_to; /* its entry, or 0 if the transaction already says that it serves */
};

/* The next candidate is then tested only on examples that come from now on. */
static bool record_rollback(const struct publication *p, struct error *err)
{
    const struct record *record = p->record;
    struct online_entry entry = entry_of(ONLINE_ROLLED_BACK, p->version, "");
    int64_t id;

    snprintf(entry.reason, sizeof entry.reason, "it serves again, in place of %s",
             record->entry ? record->summary.version : "none");
    return learndb_serve(p->online->db, record->id, p->rollback_to, INT64_MAX, err) &&
           learndb_log(p->online->db, record->id, &entry, &id, err) &&
           learndb_end_round(p->online->db, record, NULL, err);
}

static bool commit_publication(const struct classifier *next, void *data, struct error *err)
{
    const struct publication *p = data;

    if (strcmp(next->version, p->version) != 0)
        return error_set(err, ERROR_INVALID, "its bytes have changed");
    return (!p->rollback_to || record_rollback(p, err)) && database_end(p->online->db, true, err);
}

/* Commits the transaction, unless the file is refused, which is ERROR_INVALID. */
static bool publish(struct publication *p, const struct buffer *file, struct error *err)
{
    struct classifier_change change = {commit_publication, .data = p};
    const struct record *record = p->record;
    struct error ignored; /* the next versions_begin() sets it */
    bool kept;

    if (!learndb_has_file(p->online->db, record->entry, &kept, err))
        return false;
    change.keep_old = record->chosen && !kept;

    struct classifier *next = classifiers_put(p->online->service->classifiers, record->summary.name,
                                              file->data, file->size, &change, err);
    if (!next)
        return false;
    classifier_drop(next);
    learndb_set_published(p->online->db, record->id, p->version, &ignored);
    return true;
}

bool versions_promote(struct online *online, const struct record *next,
                      const struct online_entry *entry, const struct buffer *file,
                      struct error *err)
{
    struct publication publication = {online, next, .version = entry->version};

    return push(online, *next, entry, file, err) && publish(&publication, file, err);
}

/* Serves the newest stored version that loads, other than `avoided`. `*served` is false if none. */
static bool serve_stored(struct online *online, const struct record *record, const char *avoided,
                         bool *served, struct error *err)
{
    struct stored_version stored = {INT64_MAX, .file = {0}};
    bool ok = true;

    *served = false;
    while (ok && !*served &&
           (ok = learndb_version_before(online->db, record->id, stored.entry, &stored, err)) &&
           stored.entry) {
        struct publication publication = {online, record, stored.version,
                                          stored.entry == record->entry ? 0 : stored.entry};

        if (strcmp(stored.version, avoided) == 0)
            continue;
        *served = publish(&publication, &stored.file, err);
        ok = *served || err->kind == ERROR_INVALID;
        if (ok && !*served)
            log_warning("passing over version %s of %s: %s", stored.version, record->summary.name,
                        err->message);
    }
    buffer_release(&stored.file);
    return ok;
}

/* It may have learnt from any example that is here already. */
static bool record_upload(struct online *online, struct record *record,
                          const struct classifier *upload, struct error *err)
{
    const struct safetensors *source = upload->file->file;
    struct online_entry entry =
        entry_of(ONLINE_UPLOADED, upload->version, "it has not been scored here");
    bool kept = safetensors_size(source) <= min_size(online_quarter(online), LARGEST_KEPT_FILE);
    struct buffer file = {0};
    bool ok = learndb_require(online->db, record, upload->name, err) &&
              (!kept || safetensors_read_whole(source, &file, err));

    entry.at = safetensors_modified(source);
    record->seen_through = INT64_MAX;
    ok = ok && push(online, *record, &entry, &file, err) &&
         learndb_set_published(online->db, record->id, upload->version, err);
    buffer_release(&file);
    return ok;
}

/* Its examples count as new again, which starts a round. */
static bool record_withdrawal(struct online *online, struct record *record, const char *why,
                              struct error *err)
{
    struct online_entry entry = entry_of(ONLINE_WITHDRAWN, record->summary.version, why);
    int64_t id;

    log_warning("version %s of %s is withdrawn: %s", entry.version, record->summary.name, why);
    record->arrived = (struct arrivals){0};
    return learndb_log(online->db, record->id, &entry, &id, err) &&
           learndb_serve(online->db, record->id, 0, 0, err) &&
           learndb_set_published(online->db, record->id, "", err) &&
           learndb_end_round(online->db, record, NULL, err);
}

/* The table at the top of this file. `found` is what the service has loaded from the folder. */
static bool reconcile(struct online *online, struct record *record, const struct classifier *found,
                      struct error *err)
{
    const char *version = found ? found->version : "";
    bool is_published = strcmp(version, record->published) == 0, served;

    if (strcmp(version, record->summary.version) == 0)
        return is_published || learndb_set_published(online->db, record->id, version, err);
    if (found && !is_published)
        return record_upload(online, record, found, err);
    if (!found && !online->restores)
        return record_withdrawal(online, record, "its file is not in the folder", err);
    log_warning("restoring the file of the classifier %s from %s", record->summary.name,
                learndb_schema.file);
    return serve_stored(online, record, "", &served, err) &&
           (served || record_withdrawal(online, record, "no version of it loads here", err));
}

static bool follow_folder(struct online *online, const char *name, struct error *err)
{
    struct classifier *found = classifiers_peek(online->service->classifiers, name);
    struct record record;
    bool ok = online_begin(online, &record, name, err) && reconcile(online, &record, found, err);

    classifier_drop(found);
    return online_end(online, name, ok, err);
}

bool versions_begin(struct online *online, struct record *record, const char *name,
                    struct error *err)
{
    return follow_folder(online, name, err) && online_begin(online, record, name, err);
}

/* A database that fails must not stop a file from being served. The next change tries again. */
static void follow_folder_or_log(struct online *online, const char *name)
{
    struct error err;

    if (!follow_folder(online, name, &err))
        log_error("the history of the classifier %s is out of date: %s", name, err.message);
}

struct classifier *online_put(struct online *online, const char *name, struct text file,
                              struct error *err)
{
    if (!classifier_check_name(name, err))
        return NULL;
    pthread_mutex_lock(&online->db_lock);
    follow_folder_or_log(online, name);

    struct classifier *classifier =
        classifiers_put(online->service->classifiers, name, file.data, file.size, NULL, err);
    if (classifier)
        follow_folder_or_log(online, name);
    pthread_mutex_unlock(&online->db_lock);
    return classifier;
}

static bool roll_back(struct online *online, const struct record *record, struct error *err)
{
    const char *name = record->summary.name;
    bool served;

    if (!record->id)
        return error_set(err, ERROR_NOT_FOUND, "there is no classifier named %s", name);
    return serve_stored(online, record, record->summary.version, &served, err) &&
           (served || error_set(err, ERROR_INVALID, "%s has no earlier version that loads", name));
}

bool online_rollback(struct online *online, const char *name, struct error *err)
{
    struct record record;

    pthread_mutex_lock(&online->db_lock);

    bool ok = versions_begin(online, &record, name, err) && roll_back(online, &record, err);
    ok = online_end(online, name, ok, err);
    pthread_mutex_unlock(&online->db_lock);
    return ok;
}

/* What a failure leaves is removed by the next deletion or start, or when room is needed. */
void versions_purge(struct online *online)
{
    struct error err;

    for (bool done = false; !done;) {
        pthread_mutex_lock(&online->db_lock);

        bool ok = online_check_log(online, &err) && database_begin(online->db, &err) &&
                  learndb_purge(online->db, &done, &err);
        ok = database_end(online->db, ok, &err);
        database_checkpoint(online->db);
        pthread_mutex_unlock(&online->db_lock);
        if (!ok) {
            log_warning("deleted examples may still take room: %s", err.message);
            return;
        }
        poll(NULL, 0, !done); /* lets others have the lock */
    }
}

/* Even if the database cannot be written, a classifier with no examples loses its file. */
bool online_delete(struct online *online, const char *name, struct error *err)
{
    struct classifiers *classifiers = online->service->classifiers;
    struct record record;

    pthread_mutex_lock(&online->db_lock);
    database_checkpoint(online->db);

    bool begun = online_begin(online, &record, name, err);
    bool only_file = begun && record.summary.examples == 0;
    bool noted =
        begun && learndb_delete(online->db, &record, err) && database_flush(online->db, err);
    bool removed = (noted || only_file) && classifiers_delete(classifiers, name, err);
    bool had_no_file = noted && !removed && err->kind == ERROR_NOT_FOUND && record.id;
    bool ok = online_end(online, name, noted && (removed || had_no_file), err);

    if (ok && had_no_file)
        classifiers_note_deletion(classifiers, name);
    online->missed_file |= removed && !ok;
    pthread_mutex_unlock(&online->db_lock);
    if (ok)
        versions_purge(online);
    return ok || (removed && only_file);
}

static void list_served(const struct classifier *classifier, void *names)
{
    buffer_append(names, classifier->name, strlen(classifier->name) + 1);
}

void online_rescan(struct online *online)
{
    struct buffer names = {0};
    struct error err;

    pthread_mutex_lock(&online->db_lock);
    if (!learndb_names(online->db, &names, &err))
        log_error("the classifiers' histories are out of date: %s", err.message);
    classifiers_visit(online->service->classifiers, list_served, &names);
    for (size_t at = 0; at < names.size; at += strlen(names.data + at) + 1)
        follow_folder_or_log(online, names.data + at);
    online->restores = false;
    pthread_mutex_unlock(&online->db_lock);
    buffer_release(&names);
}
