#include "internal.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define FIELD(member) offsetof(struct online_settings, member)

const struct option_spec online_options[] = {
    {"state-dir", OPTION_TEXT, FIELD(folder), "DIR",
     .help = "Learn classifiers and campaigns, and keep what they need in this folder. The "
             "default is systemd's state folder."},
    {"state-mb", OPTION_COUNT, FIELD(disk_mb), "N", "1024",
     "Limit the examples and their classifiers' versions to this many MiB, by dropping old ones.",
     .minimum = 1, .maximum = 1 << 20},
    {"round-examples", OPTION_COUNT, FIELD(round_examples), "N", "20000",
     "Train a round on about this many examples.", .minimum = 100, .maximum = 1e7},
    {"round-growth", OPTION_REAL, FIELD(round_growth), "SHARE", "0.02",
     "Start a round when the positives have grown by this share.", .maximum = 100},
    {"round-mb", OPTION_COUNT, FIELD(memory_mb), "N", "256",
     "Keep this many MiB of parsed examples in memory.", .minimum = 1, .maximum = 1 << 20},
    {"round-recall", OPTION_REAL, FIELD(recall), "SHARE", "0.9",
     "Set skip to let through this share of the positives.", .minimum = 0.01, .maximum = 1},
    {"round-no-encoder", OPTION_SWITCH, FIELD(no_encoder),
     .help = "Learn from the calls' parsed features alone, without the model."},
    {"change-model", OPTION_SWITCH, FIELD(change_model),
     .help = "Take over a state folder that another model made, and learn its classifiers again."},
    {0},
};

/* Where `name` is in the list, or else the node before which it belongs. */
static struct list *place_of(const struct online *online, const char *name)
{
    struct list *place = online->classifiers.next;

    while (place != &online->classifiers &&
           strcmp(CONTAINER_OF(place, struct learning, link)->record.summary.name, name) < 0)
        place = place->next;
    return place;
}

struct learning *online_find(const struct online *online, const char *name)
{
    struct list *place = place_of(online, name);

    if (place == &online->classifiers)
        return NULL;

    struct learning *learning = CONTAINER_OF(place, struct learning, link);
    return strcmp(learning->record.summary.name, name) == 0 ? learning : NULL;
}

static void learning_free(struct learning *learning)
{
    list_remove(&learning->link);
    free(learning);
}

/* The file speaks for itself until it is scored here, or if the database could not record it. */
static void add_what_serves(const struct online *online, struct online_summary *summary)
{
    struct classifier *serving = classifiers_peek(online->service->classifiers, summary->name);
    bool is_recorded = serving && strcmp(serving->version, summary->version) == 0;

    if (is_recorded)
        classifier_set_score(serving, &summary->metrics);

    struct online_summary own =
        serving ? online_summarize_file(serving) : (struct online_summary){0};
    memcpy(summary->version, own.version, sizeof own.version);
    summary->metrics = own.metrics;
    summary->skip_suspended = own.skip_suspended;
    if (!is_recorded)
        summary->trained_at = own.trained_at;
    classifier_drop(serving);
}

/* Copies a classifier's row into the list. */
static bool refresh(struct online *online, const char *name, struct error *err)
{
    struct record record;

    if (!learndb_read(online->db, &record, name, err))
        return false;
    add_what_serves(online, &record.summary);
    pthread_mutex_lock(&online->lock);

    struct learning *learning = online_find(online, name);
    bool exists = record.id || *record.summary.version;
    if (!learning && exists && (learning = memory_new(1, sizeof *learning, err)))
        list_append(place_of(online, name), &learning->link);

    bool ok = learning || !exists;
    if (learning && exists)
        learning->record = record;
    else if (learning)
        learning_free(learning);
    pthread_cond_signal(&online->changed);
    pthread_mutex_unlock(&online->lock);
    return ok;
}

bool online_begin(struct online *online, struct record *record, const char *name, struct error *err)
{
    return classifier_check_name(name, err) && database_begin(online->db, err) &&
           learndb_read(online->db, record, name, err);
}

bool online_end(struct online *online, const char *name, bool ok, struct error *err)
{
    struct error stale;

    if (!sqlite3_get_autocommit(online->db))
        ok = database_end(online->db, ok, err);
    if (classifier_check_name(name, &stale) && !refresh(online, name, &stale))
        log_error("the state of the classifier %s is out of date: %s", name, stale.message);
    return ok;
}

/* Only the first failure waits, since a backup's reader is soon gone and another may never be. */
bool online_check_log(struct online *online, struct error *err)
{
    bool ok = database_limit_log(online->db, 4 * online_quarter(online), !online->log_is_held, err);

    if (!ok && !online->log_is_held)
        log_warning("no examples are taken for now: %s", err->message);
    online->log_is_held = !ok;
    return ok;
}

bool online_make_room(struct online *online, struct error *err)
{
    bool had_evicted = online->has_evicted;
    bool ok = learndb_evict(online->db, 3 * online_quarter(online), &online->has_evicted, err);

    if (online->has_evicted && !had_evicted)
        log_warning("the state has reached --state-mb: from now on, old examples are dropped");
    return ok;
}

bool online_list(struct online *online, int64_t classifier, struct example_filter filter,
                 struct listing *listing, struct error *err)
{
    pthread_mutex_lock(&online->db_lock);
    bool ok = learndb_list(online->db, classifier, filter, listing, err);
    pthread_mutex_unlock(&online->db_lock);
    return ok;
}

bool online_fetch(struct online *online, int64_t id, struct stored_example *out, struct error *err)
{
    pthread_mutex_lock(&online->db_lock);
    bool ok = learndb_fetch(online->db, id, out, err);
    pthread_mutex_unlock(&online->db_lock);
    return ok;
}

static bool find_summary(struct online *online, const char *name, int64_t *id,
                         struct online_summary *summary, struct error *err)
{
    pthread_mutex_lock(&online->lock);

    const struct learning *learning = online_find(online, name);
    if (learning) {
        *id = learning->record.id;
        *summary = rounds_summarize(online, learning);
    }
    pthread_mutex_unlock(&online->lock);
    if (!learning && classifier_check_name(name, err))
        error_set(err, ERROR_NOT_FOUND, "there is no classifier named %s", name);
    return learning != NULL;
}

void online_split_targets(const char *targets[REACH_MOST_WAYPOINTS], char *text)
{
    size_t count = 0;

    while (count < REACH_MOST_WAYPOINTS && text && *text)
        targets[count++] = strsep(&text, "\n");
}

struct online_status *online_status(struct online *online, const char *name, struct error *err)
{
    struct online_status *status = NULL;
    struct online_summary summary;
    struct buffer targets = {0};
    int64_t id;

    pthread_mutex_lock(&online->db_lock);
    if (find_summary(online, name, &id, &summary, err) &&
        learndb_read_targets(online->db, id, &targets, err))
        status = memory_new(1, sizeof *status + targets.size + 1, err);

    bool ok = status && learndb_read_status(online->db, id, status, err);
    pthread_mutex_unlock(&online->db_lock);
    if (ok) {
        status->summary = summary;
        if (targets.size > 0)
            online_split_targets(status->targets,
                                 memcpy(status->target_text, targets.data, targets.size));
    } else {
        free(status);
    }
    buffer_release(&targets);
    return ok ? status : NULL;
}

double online_age(const struct online_summary *summary)
{
    return *summary->version ? fmax(clock_unix_seconds() - summary->trained_at, 0) : NAN;
}

struct online_summary online_summarize_file(const struct classifier *classifier)
{
    struct online_summary summary = {
        .state = ONLINE_IDLE,
        .reason = "it does not learn here",
        .trained_at = safetensors_modified(classifier->file->file),
        .metrics = classifier_score(classifier),
        .skip_suspended = classifier->skip_suspended,
    };

    memcpy(summary.name, classifier->name, sizeof summary.name);
    memcpy(summary.version, classifier->version, sizeof summary.version);
    if (summary.metrics.programs == 0)
        summary.metrics = classifier->file->reach.metrics;
    if (summary.skip_suspended) {
        summary.metrics.skip_share = 0;
        summary.metrics.skip_recall = 1;
    }
    return summary;
}

void online_visit(struct online *online,
                  void (*visit)(const struct online_summary *summary, void *data), void *data)
{
    pthread_mutex_lock(&online->lock);
    list_for_each (node, &online->classifiers) {
        struct online_summary summary =
            rounds_summarize(online, CONTAINER_OF(node, struct learning, link));

        visit(&summary, data);
    }
    pthread_mutex_unlock(&online->lock);
}

/* A folder that all users share, such as /tmp, keeps its mode. */
bool online_make_folder(const char *folder, struct error *err)
{
    struct stat status;

    if (!file_make_folders(folder, err))
        return false;
    if (stat(folder, &status) == 0 && !(status.st_mode & S_ISVTX))
        chmod(folder, status.st_mode & S_IRWXU);
    return true;
}

/* The kernel releases the lock however the process ends. */
static bool lock_folder(struct online *online, struct error *err)
{
    const char *folder = online->settings->folder;
    char *path = memory_format(err, "%s/learning.lock", folder);

    if (!path)
        return false;
    online->lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    free(path);
    if (online->lock_fd >= 0 && flock(online->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        return error_set(err, ERROR_UNAVAILABLE, "another daemon is using the state folder %s",
                         folder);
    return error_from_errno(err, "cannot lock the state folder %s", folder);
}

/* Stored versions are not copied into a folder that the user has newly named. */
static bool claim_classifier_folder(struct online *online, struct error *err)
{
    const char *folder = classifiers_folder(online->service->classifiers);
    char own[PATH_MAX], state[PATH_MAX];
    bool changed;

    if (!realpath(folder, own) || !realpath(online->settings->folder, state))
        return error_from_errno(err, "cannot find %s", folder);
    if (!learndb_claim_folder(online->db, strcmp(own, state) == 0 ? "." : own, &changed, err))
        return false;
    online->restores = !changed;
    return true;
}

static bool open_database(struct online *online, struct error *err)
{
    const struct online_settings *settings = online->settings;
    struct model *model = online->service->model;
    const char *sha256 = model_fingerprint(model, err);

    /* A folder that is refused is not migrated, so the release that made it still opens it. */
    if (sha256 && file_make_folders(settings->folder, err) && lock_folder(online, err) &&
        online_check(settings, model, err))
        online->db = database_open(settings->folder, &learndb_schema, err);
    return online->db && learndb_claim_model(online->db, model->name, sha256, err) &&
           claim_classifier_folder(online, err) &&
           learndb_restore_deletions(online->db, online->service->classifiers, err);
}

/* A fuzzer asks about every program, so the reason is logged only once. */
static void explain_absence(const char *name, void *data, struct error *err)
{
    struct online *online = data;
    bool is_first = false;

    pthread_mutex_lock(&online->lock);

    struct learning *learning = online_find(online, name);
    if (learning) {
        error_set(err, ERROR_NOT_FOUND, "the classifier %s is waiting for its first version: %s",
                  name, rounds_summarize(online, learning).reason);
        is_first = !learning->logged_waiting;
        learning->logged_waiting = true;
    }
    pthread_mutex_unlock(&online->lock);
    if (is_first)
        log_info("%s", err->message);
}

bool online_check(const struct online_settings *settings, struct model *model, struct error *err)
{
    sqlite3 *db;
    bool ok = database_open_as_is(&db, settings->folder, &learndb_schema, err);

    if (ok && db && model && !settings->change_model) {
        const char *sha256 = model_fingerprint(model, err);

        ok = sha256 && learndb_check_model(db, model->name, sha256, err);
    }
    database_close(db);
    return ok;
}

struct online *online_open(struct service *service, const struct online_settings *settings,
                           struct error *err)
{
    struct online *online = memory_new(1, sizeof *online, err);

    if (!online)
        return NULL;
    *online = (struct online){service, settings, .lock_fd = -1};
    pthread_mutex_init(&online->db_lock, NULL);
    pthread_mutex_init(&online->lock, NULL);
    pthread_cond_init(&online->changed, NULL);
    list_init(&online->classifiers);
    if (!open_database(online, err)) {
        online_close(online);
        return NULL;
    }
    online_rescan(online);
    versions_purge(online);
    classifiers_on_absence(service->classifiers, explain_absence, online);
    return online;
}

void online_close(struct online *online)
{
    if (!online)
        return;
    online_stop(online);
    classifiers_on_absence(online->service->classifiers, NULL, NULL);
    if (online->missed_file)
        online_rescan(online);
    list_for_each (node, &online->classifiers)
        learning_free(CONTAINER_OF(node, struct learning, link));
    database_close(online->db);
    if (online->lock_fd >= 0)
        close(online->lock_fd);
    pthread_cond_destroy(&online->changed);
    pthread_mutex_destroy(&online->lock);
    pthread_mutex_destroy(&online->db_lock);
    free(online);
}
