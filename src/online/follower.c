#include "syzencoder/online/follower.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/stop.h"
#include "syzencoder/remote/remote.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FIELD(member) offsetof(struct follower_settings, member)
#define ROUTE         "/v1/classifiers"

const struct option_spec follower_options[] = {
    {"follow", OPTION_TEXT, FIELD(address), "ADDRESS",
     .help = "Be a replica of the daemon at this HOST:PORT, unix:PATH or URL, and send it the API "
             "key."},
    {"follow-seconds", OPTION_REAL, FIELD(seconds), "SECONDS", "2",
     "Ask that daemon for new versions this often.", .minimum = 0.01, .maximum = 86400},
    {0},
};

struct follower {
    struct classifiers *classifiers;
    const struct follower_settings *settings;
    struct remote *remote;
    json_t *refused; /* name to version, of files that cannot serve here */
    struct error logged;
    _Atomic double level_at; /* by clock_seconds() */

    pthread_t thread;
    atomic_bool stopping;
};

static const char *text_at(const json_t *entry, const char *key)
{
    const char *text = json_string_value(json_object_get(entry, key));

    return text ? text : "";
}

/* The caller holds the result. */
static struct classifier *fetch_file(struct follower *follower, const char *name, json_t *version,
                                     struct error *err)
{
    char path[sizeof ROUTE "//file" + CLASSIFIER_NAME_SIZE];
    struct classifier *classifier = NULL;
    struct buffer file = {0};

    snprintf(path, sizeof path, ROUTE "/%s/file", name);
    if (remote_request(follower->remote, path, NULL, &file, err)) {
        classifier = classifiers_put(follower->classifiers, name, file.data, file.size, NULL, err);
        if (!classifier && err->kind == ERROR_INVALID)
            json_object_set(follower->refused, name, version);
    }
    buffer_release(&file);
    return classifier;
}

/* An empty file says that the classifier beside it is the learner's, and not one of our own. */
static const char *marker_path(char path[PATH_MAX], const struct follower *follower,
                               const char *name)
{
    snprintf(path, PATH_MAX, "%s/%s.followed", classifiers_folder(follower->classifiers), name);
    return path;
}

static bool mark_followed(const struct follower *follower, const char *name, struct error *err)
{
    char path[PATH_MAX];

    return access(marker_path(path, follower, name), F_OK) == 0 || file_replace(path, "", 0, err);
}

static void take_score(struct classifier *classifier, json_t *metrics)
{
    struct reach_metrics score;
    json_int_t programs, positives;

    if (json_unpack(metrics, "{sI sI sF sF sF sF s{sF sF}}", "programs", &programs, "positives",
                    &positives, "average_precision", &score.average_precision, "loss", &score.loss,
                    "precision", &score.precision, "recall", &score.recall, "skip", "share",
                    &score.skip_share, "recall", &score.skip_recall) != 0)
        return;
    score.programs = (size_t)programs;
    score.positives = (size_t)positives;
    classifier_set_score(classifier, &score);
}

/* Brings one entry of the learner's list here. Its name and version both become paths. */
static bool follow_entry(struct follower *follower, const json_t *entry, struct error *err)
{
    const char *name = text_at(entry, "name"), *version = text_at(entry, "version");

    if (!classifier_check_name(name, err))
        return false;
    if (strlen(version) != CLASSIFIER_VERSION_SIZE - 1 ||
        version[strspn(version, "0123456789abcdef")])
        return error_set(err, ERROR_SYSTEM, "it does not say which version of %s serves", name);
    classifiers_suspend_skip(follower->classifiers, name, version,
                             json_is_true(json_object_get(entry, "skip_suspended")));
    /* Its fault was logged when it was fetched. */
    if (strcmp(version, text_at(follower->refused, name)) == 0)
        return error_set(err, ERROR_CANCELLED, "refused before");

    struct classifier *own = classifiers_peek(follower->classifiers, name);
    if (!own || strcmp(own->version, version) != 0) {
        classifier_drop(own);
        own = fetch_file(follower, name, json_object_get(entry, "version"), err);
    }
    if (!own)
        return false;
    take_score(own, json_object_get(entry, "newest_metrics"));
    classifier_drop(own);
    return mark_followed(follower, name, err);
}

static bool is_listed(const json_t *list, const char *name)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (strcmp(text_at(json_array_get(list, i), "name"), name) == 0)
            return true;
    return false;
}

/* A name may be listed as well, if it was deleted while the learner wrote its reply. */
static void follow_deletion(struct follower *follower, const json_t *list, const char *name)
{
    char marker[PATH_MAX];
    struct error err;

    if (!name || !classifier_check_name(name, &err) ||
        access(marker_path(marker, follower, name), F_OK) != 0 || is_listed(list, name))
        return;
    if (classifiers_delete(follower->classifiers, name, &err) || err.kind == ERROR_NOT_FOUND)
        unlink(marker);
    else
        log_error("cannot delete the classifier %s: %s", name, err.message);
}

/* A fault that lasts is logged once. */
static void report(struct follower *follower, const struct error *err)
{
    if (err->kind == ERROR_CANCELLED || strcmp(err->message, follower->logged.message) == 0)
        return;
    log_warning("cannot follow %s: %s", remote_name(follower->settings->address), err->message);
    follower->logged = *err;
}

/* Returns whether all of the learner's classifiers now serve here. */
static bool catch_up(struct follower *follower)
{
    struct error err;
    json_t *reply = remote_request_json(follower->remote, ROUTE, NULL, &err), *entry;
    const json_t *list = json_object_get(reply, "classifiers");
    bool level =
        reply && (json_is_array(list) || error_set(&err, ERROR_SYSTEM, "it lists no classifiers"));
    size_t i;

    if (!level)
        report(follower, &err);
    /* A name that is merely absent stays, as the learner may have lost its folder. */
    json_array_foreach (json_object_get(reply, "deleted"), i, entry)
        follow_deletion(follower, list, json_string_value(entry));
    json_array_foreach (list, i, entry) {
        if (!follow_entry(follower, entry, &err)) {
            level = false;
            report(follower, &err);
        }
    }
    json_decref(reply);
    return level;
}

static void *follower_main(void *argument)
{
    struct follower *follower = argument;
    struct error ignored;

    do {
        if (!catch_up(follower))
            continue;
        follower->level_at = clock_seconds();
        if (follower->logged.kind != ERROR_NONE)
            log_info("following %s again", remote_name(follower->settings->address));
        follower->logged = (struct error){0};
    } while (stop_sleep(follower->settings->seconds, &follower->stopping, &ignored));
    return NULL;
}

bool follower_check(const struct follower_settings *settings, struct error *err)
{
    struct remote *remote =
        remote_new(&(struct remote_settings){.address = settings->address}, err);

    remote_free(remote);
    return remote || error_prefix(err, "--follow");
}

static void discard(struct follower *follower)
{
    remote_free(follower->remote);
    json_decref(follower->refused);
    free(follower);
}

struct follower *follower_start(struct classifiers *classifiers,
                                const struct follower_settings *settings, const char *key,
                                struct error *err)
{
    struct follower *follower = memory_new(1, sizeof *follower, err);

    if (!follower)
        return NULL;
    follower->classifiers = classifiers;
    follower->settings = settings;
    follower->level_at = clock_seconds();
    follower->refused = json_object();
    follower->remote = remote_new(
        &(struct remote_settings){settings->address, key, .stop = &follower->stopping}, err);
    if (follower->remote && (follower->refused || error_no_memory(err))) {
        errno = pthread_create(&follower->thread, NULL, follower_main, follower);
        if (errno == 0)
            return follower;
        error_from_errno(err, "cannot start the thread that follows");
    }
    discard(follower);
    return NULL;
}

void follower_free(struct follower *follower)
{
    if (!follower)
        return;
    follower->stopping = true;
    pthread_join(follower->thread, NULL);
    discard(follower);
}

double follower_lag(const struct follower *follower)
{
    return clock_seconds() - follower->level_at;
}
