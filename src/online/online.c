#include "internal.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define FIELD(member) offsetof(struct online_settings, member)

const struct option_spec online_options[] = {
    {"state-dir", OPTION_TEXT, FIELD(folder), "DIR",
     .help = "Learn classifiers from examples, and keep those and the history here. Without it, "
             "systemd's state folder."},
    {"state-mb", OPTION_COUNT, FIELD(disk_mb), "N", "1024",
     "MiB that the state may take. Past it, old negatives go first.", .minimum = 1,
     .maximum = 1 << 20},
    {"round-examples", OPTION_COUNT, FIELD(round_examples), "N", "20000",
     "About how many examples a round learns from: the newest, and older positives.",
     .minimum = 100, .maximum = 1e7},
    {"round-growth", OPTION_REAL, FIELD(round_growth), "SHARE", "0.02",
     "A round starts once the positives have grown by this share.", .maximum = 100},
    {"round-mb", OPTION_COUNT, FIELD(memory_mb), "N", "256",
     "MiB of parsed and encoded examples to keep in memory, over all classifiers.", .minimum = 1,
     .maximum = 1 << 20},
    {"round-recall", OPTION_REAL, FIELD(recall), "SHARE", "0.9",
     "The share of reaching programs that a learnt classifier's skip is to let through.",
     .minimum = 0.01, .maximum = 1},
    {"round-no-encoder", OPTION_SWITCH, FIELD(no_encoder),
     .help = "Learn from the calls' parsed features alone, and not from the model's vectors."},
    {0},
};

/* The first that does not come before `name`, or else the list's head. */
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

/* A file speaks for itself until it has been scored here, or if the store has missed its coming. */
static void add_what_serves(const struct online *online, struct online_summary *summary)
{
    struct error absence;
    struct classifier *serving =
        classifiers_find(online->service->classifiers, summary->name, &absence);
    struct online_summary own =
        serving ? online_summarize_file(serving) : (struct online_summary){0};

    if (strcmp(own.version, summary->version) != 0) {
        memcpy(summary->version, own.version, sizeof own.version);
        summary->trained_at = own.trained_at;
        summary->metrics = own.metrics;
    } else if (summary->metrics.programs == 0) {
        summary->metrics = own.metrics;
    }
    classifier_drop(serving);
}

/* Copies a classifier's row into the list. */
static bool refresh(struct online *online, const char *name, struct error *err)
{
    struct record record;

    if (!store_read(online->db, &record, name, err))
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
    pthread_mutex_lock(&online->store_lock);
    return classifier_check_name(name, err) && database_begin(online->db, err) &&
           store_read(online->db, record, name, err);
}

bool online_end(struct online *online, const char *name, bool ok, struct error *err)
{
    struct error stale;

    ok = database_end(online->db, ok, err);
    if (classifier_check_name(name, &stale) && !refresh(online, name, &stale))
        log_error("the state of the classifier %s is out of date: %s", name, stale.message);
    pthread_mutex_unlock(&online->store_lock);
    return ok;
}

bool online_make_room(struct online *online, struct error *err)
{
    size_t dropped = 0;

    if (!store_evict(online->db, 3 * online_quarter(online), &dropped, err))
        return false;
    if (dropped > 0 && !online->has_evicted)
        log_warning("the state has reached --state-mb: from now on, old examples are dropped");
    online->has_evicted |= dropped > 0;
    return true;
}

bool online_list(struct online *online, int64_t classifier, struct store_filter filter,
                 struct listing *listing, struct error *err)
{
    pthread_mutex_lock(&online->store_lock);
    bool ok = store_list(online->db, classifier, filter, listing, err);
    pthread_mutex_unlock(&online->store_lock);
    return ok;
}

bool online_fetch(struct online *online, int64_t id, struct stored_example *out, struct error *err)
{
    pthread_mutex_lock(&online->store_lock);
    bool ok = store_fetch(online->db, id, out, err);
    pthread_mutex_unlock(&online->store_lock);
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

bool online_split_targets(const char *targets[REACH_MOST_STEPS], char *text)
{
    size_t count = 0;

    while (count < REACH_MOST_STEPS && text && *text)
        targets[count++] = strsep(&text, "\n");
    return count > 0;
}

struct online_status *online_status(struct online *online, const char *name, struct error *err)
{
    struct online_status *status = NULL;
    struct online_summary summary;
    struct buffer targets = {0};
    int64_t id;

    pthread_mutex_lock(&online->store_lock);
    if (find_summary(online, name, &id, &summary, err) &&
        store_read_targets(online->db, id, &targets, err))
        status = memory_new(1, sizeof *status + targets.size + 1, err);

    bool ok = status && store_read_status(online->db, id, status, err);
    pthread_mutex_unlock(&online->store_lock);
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
    const struct reach_metrics *own = &classifier->file->reach.metrics;
    struct online_summary summary = {
        .state = ONLINE_IDLE,
        .reason = "it does not learn here",
        .trained_at = safetensors_modified(classifier->file->file),
        .metrics = {own->programs, own->positives, own->average_precision, own->loss, NAN, NAN,
                    own->skip_share, own->skip_recall},
    };

    memcpy(summary.name, classifier->name, sizeof summary.name);
    memcpy(summary.version, classifier->version, sizeof summary.version);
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

bool online_visit_examples(struct online *online, const char *name, size_t least_label, size_t most,
                           online_visitor *visit, void *data, struct error *err)
{
    struct store_filter filter = {most, .least_label = least_label};
    struct stored_example stored = {0};
    struct listing listing = {0};
    struct online_summary summary;
    int64_t id;
    bool ok = find_summary(online, name, &id, &summary, err) &&
              online_list(online, id, filter, &listing, err);

    for (size_t i = 0; ok && i < listing.count; i++) {
        ok = online_fetch(online, listing.examples[i].id, &stored, err) &&
             (!stored.example.program.data || visit(&stored.example, data, err));
    }
    buffer_release(&stored.bytes);
    free(listing.examples);
    return ok;
}

/* The kernel lets go of it however the process ends. */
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

static bool read_classifiers(struct online *online, struct error *err)
{
    struct buffer names = {0};
    bool ok = store_names(online->db, &names, err);

    for (size_t at = 0; ok && at < names.size; at += strlen(names.data + at) + 1)
        ok = refresh(online, names.data + at, err);
    buffer_release(&names);
    return ok;
}

bool online_check(const struct online_settings *settings, struct error *err)
{
    return !settings->folder || database_examine(settings->folder, &store_schema, err) ||
           error_prefix(err, "--state-dir");
}

struct online *online_open(struct service *service, const struct online_settings *settings,
                           struct error *err)
{
    struct online *online = memory_new(1, sizeof *online, err);

    if (!online)
        return NULL;
    *online = (struct online){service, settings, .lock_fd = -1};
    pthread_mutex_init(&online->store_lock, NULL);
    pthread_mutex_init(&online->lock, NULL);
    pthread_cond_init(&online->changed, NULL);
    list_init(&online->classifiers);
    if (file_make_folders(settings->folder, err) && lock_folder(online, err))
        online->db = database_open(settings->folder, &store_schema, err);
    if (!online->db || !read_classifiers(online, err)) {
        online_close(online);
        return NULL;
    }
    online_rescan(online);
    return online;
}

void online_close(struct online *online)
{
    if (!online)
        return;
    online_stop(online);
    list_for_each (node, &online->classifiers)
        learning_free(CONTAINER_OF(node, struct learning, link));
    database_close(online->db);
    if (online->lock_fd >= 0)
        close(online->lock_fd);
    pthread_cond_destroy(&online->changed);
    pthread_mutex_destroy(&online->lock);
    pthread_mutex_destroy(&online->store_lock);
    free(online);
}
