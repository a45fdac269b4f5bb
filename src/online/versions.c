/*
 * What serves is whatever the classifier folder holds, and the store follows it. A change writes
 * the store, replaces the file, and then commits. A crash between the last two leaves a whole file
 * that the history lacks. The next start takes that for a rollback if a rollback would have served
 * it, and else for an upload.
 */
#include "internal.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"

#include <stdio.h>
#include <string.h>

/* SQLite takes no value of a gigabyte. */
#define LARGEST_KEPT_FILE (512 * MIB)

static struct online_entry entry_of(enum online_event event, const char *version,
                                    const char *reason)
{
    struct online_entry entry = {event, .at = clock_unix_seconds()};

    snprintf(entry.version, sizeof entry.version, "%s", version);
    snprintf(entry.reason, sizeof entry.reason, "%.*s", ONLINE_REASON_SIZE - 1, reason);
    return entry;
}

static bool push(struct online *online, const struct record *record,
                 const struct online_entry *entry, const struct buffer *file, int64_t seen_through,
                 struct error *err)
{
    int64_t id;

    return store_log(online->db, record->id, entry, &id, err) &&
           store_push_version(online->db, record->id, id, file, online_quarter(online), err) &&
           store_serve(online->db, record->id, id, seen_through, err) &&
           online_make_room(online, err);
}

/* It may have learnt from any example that is here already. */
static bool notice_upload(struct online *online, struct record *record, const char *name,
                          const struct classifier *serving, struct error *err)
{
    const struct safetensors *source = serving->file->file;
    struct online_entry entry =
        entry_of(ONLINE_UPLOADED, serving->version, "it has not been scored here");
    struct buffer file = {0};

    entry.at = safetensors_modified(source);

    bool kept = safetensors_size(source) <= min_size(online_quarter(online), LARGEST_KEPT_FILE);
    bool ok = store_require(online->db, record, name, err) &&
              (!kept || safetensors_read_whole(source, &file, err)) &&
              push(online, record, &entry, &file, INT64_MAX, err);
    buffer_release(&file);
    return ok;
}

/* With its examples counted as new, it is learnt again, as it must be for another model. */
static bool notice_withdrawal(struct online *online, struct record *record, const char *why,
                              struct error *err)
{
    struct online_entry entry = entry_of(ONLINE_WITHDRAWN, record->summary.version, why);
    int64_t id;

    if (record->summary.examples == 0)
        return store_delete(online->db, record->id, err);
    log_warning("the classifier %s will be learnt again: %s", record->summary.name, why);
    record->arrived = (struct arrivals){0};
    return store_log(online->db, record->id, &entry, &id, err) &&
           store_serve(online->db, record->id, 0, 0, err) &&
           store_end_round(online->db, record, NULL, err);
}

/* What a rollback would serve. */
static bool find_earlier(struct online *online, const struct record *record,
                         struct stored_version *earlier, struct error *err)
{
    earlier->entry = INT64_MAX;
    do {
        if (!store_version_before(online->db, record->id, earlier->entry, earlier, err))
            return false;
    } while (earlier->entry && strcmp(earlier->version, record->summary.version) == 0);
    return true;
}

/* Its successor must prove itself on examples that come from now on. */
static bool notice_rollback(struct online *online, const struct record *record,
                            const struct stored_version *earlier, struct error *err)
{
    char reason[ONLINE_REASON_SIZE];
    int64_t id;

    snprintf(reason, sizeof reason, "it serves again, in place of %s",
             record->entry ? record->summary.version : "none");

    struct online_entry entry = entry_of(ONLINE_ROLLED_BACK, earlier->version, reason);
    return store_serve(online->db, record->id, earlier->entry, INT64_MAX, err) &&
           store_log(online->db, record->id, &entry, &id, err) &&
           store_end_round(online->db, record, NULL, err);
}

static bool notice_file(struct online *online, struct record *record, const char *name,
                        const struct classifier *serving, struct error *err)
{
    struct stored_version earlier = {0};

    if (record->entry && !find_earlier(online, record, &earlier, err))
        return false;
    return strcmp(serving->version, earlier.version) == 0
               ? notice_rollback(online, record, &earlier, err)
               : notice_upload(online, record, name, serving, err);
}

bool versions_notice(struct online *online, struct record *record, struct error *err)
{
    struct online_summary known = record->summary;
    struct error absence;
    struct classifier *serving =
        classifiers_find(online->service->classifiers, known.name, &absence);
    bool ok = true;

    if (strcmp(serving ? serving->version : "", known.version) != 0) {
        ok = serving ? notice_file(online, record, known.name, serving, err)
                     : notice_withdrawal(online, record, absence.message, err);
        ok = ok && store_read(online->db, record, known.name, err);
    }
    classifier_drop(serving);
    return ok;
}

static bool serve_file(struct online *online, const char *name, const struct buffer *file,
                       struct error *err)
{
    struct classifier *classifier =
        database_flush(online->db, err)
            ? classifiers_put(online->service->classifiers, name, file->data, file->size, err)
            : NULL;

    classifier_drop(classifier);
    return classifier != NULL;
}

bool versions_promote(struct online *online, const struct record *record,
                      const struct online_entry *entry, const struct buffer *file,
                      int64_t seen_through, struct error *err)
{
    return push(online, record, entry, file, seen_through, err) &&
           serve_file(online, record->summary.name, file, err);
}

/* A store that fails must not stop classifiers from being served. The next change tries again. */
static void end_note(struct online *online, const char *name, bool ok, struct error *err)
{
    if (!online_end(online, name, ok, err))
        log_error("the history of the classifier %s is out of date: %s", name, err->message);
}

static void take_note(struct online *online, const char *name)
{
    struct record record;
    struct error err;
    bool ok = online_begin(online, &record, name, &err) && versions_notice(online, &record, &err);

    end_note(online, name, ok, &err);
}

struct classifier *online_put(struct online *online, const char *name, const void *bytes,
                              size_t size, struct error *err)
{
    if (!classifier_check_name(name, err))
        return NULL;

    struct record record;
    struct error fault;
    bool ok =
        online_begin(online, &record, name, &fault) && versions_notice(online, &record, &fault);
    struct classifier *classifier =
        classifiers_put(online->service->classifiers, name, bytes, size, err);

    if (ok && classifier && strcmp(classifier->version, record.summary.version) != 0)
        ok = notice_upload(online, &record, name, classifier, &fault);
    end_note(online, name, ok, &fault);
    return classifier;
}

/* On a full disk the store cannot even forget. If it has only a history, the file goes anyway. */
bool online_delete(struct online *online, const char *name, struct error *err)
{
    struct record record;
    bool found = online_begin(online, &record, name, err);
    bool forgotten =
        found && store_delete(online->db, record.id, err) && database_flush(online->db, err);
    bool deleted = (forgotten || (found && record.summary.examples == 0)) &&
                   (classifiers_delete(online->service->classifiers, name, err) ||
                    (err->kind == ERROR_NOT_FOUND && forgotten && record.id));

    return online_end(online, name, forgotten && deleted, err) ||
           (deleted && record.summary.examples == 0);
}

static bool roll_back(struct online *online, const struct record *record, struct error *err)
{
    const char *name = record->summary.name;
    struct stored_version earlier;
    struct buffer file = {0};

    if (!record->id)
        return error_set(err, ERROR_NOT_FOUND, "there is no classifier named %s", name);
    if (!find_earlier(online, record, &earlier, err))
        return false;
    if (!earlier.entry)
        return error_set(err, ERROR_INVALID, "%s has no earlier version whose file was kept", name);

    bool ok = store_read_version(online->db, earlier.entry, &file, err) &&
              notice_rollback(online, record, &earlier, err) &&
              serve_file(online, name, &file, err);
    buffer_release(&file);
    return ok;
}

/* Once the file serves it has happened, even if the commit fails. */
bool online_rollback(struct online *online, const char *name, struct error *err)
{
    struct record record;
    bool served = online_begin(online, &record, name, err) &&
                  versions_notice(online, &record, err) && roll_back(online, &record, err);

    if (!online_end(online, name, served, err) && served)
        take_note(online, name);
    return served;
}

static void list_served(const struct classifier *classifier, void *names)
{
    buffer_append(names, classifier->name, strlen(classifier->name) + 1);
}

static void list_known(const struct online_summary *summary, void *names)
{
    buffer_append(names, summary->name, strlen(summary->name) + 1);
}

void online_rescan(struct online *online)
{
    struct buffer names = {0};

    classifiers_visit(online->service->classifiers, list_served, &names);
    online_visit(online, list_known, &names);
    for (size_t at = 0; at < names.size; at += strlen(names.data + at) + 1)
        take_note(online, names.data + at);
    buffer_release(&names);
}
