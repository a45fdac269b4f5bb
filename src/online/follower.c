#include "syzencoder/online/follower.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/stop.h"
#include "syzencoder/remote/remote.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIELD(member) offsetof(struct follower_settings, member)
#define ROUTE         "/v1/classifiers"

const struct option_spec follower_options[] = {
    {"follow", OPTION_TEXT, FIELD(address), "ADDRESS",
     .help =
         "Do not learn, but fetch the classifiers of the daemon at this HOST:PORT, unix:PATH or "
         "URL. It is sent our API key."},
    {"follow-seconds", OPTION_REAL, FIELD(seconds), "SECONDS", "2",
     "How often to ask it for new versions.", .minimum = 0.01, .maximum = 86400},
    {0},
};

struct follower {
    struct classifiers *classifiers;
    const struct follower_settings *settings;
    struct remote *remote;
    json_t *listed;  /* the learner's last list, as an object of name to version */
    json_t *refused; /* the same, of files that cannot serve here and so are not fetched again */
    struct error logged;
    _Atomic double level_at; /* by clock_seconds() */

    pthread_t thread;
    bool started;
    atomic_bool stopping;
};

/* As an object of name to version. */
static json_t *fetch_list(struct follower *follower, struct error *err)
{
    json_t *reply = remote_request_json(follower->remote, ROUTE, NULL, err);
    json_t *list = json_object_get(reply, "classifiers"), *versions = json_object(), *entry;
    bool ok = reply && (versions || error_no_memory(err)) &&
              (json_is_array(list) || error_set(err, ERROR_SYSTEM, "it lists no classifiers"));

    for (size_t i = 0; ok && (entry = json_array_get(list, i)); i++) {
        const char *name = json_string_value(json_object_get(entry, "name"));
        json_t *version = json_object_get(entry, "version");

        ok = name && json_is_string(version)
                 ? classifier_check_name(name, err) &&
                       (json_object_set(versions, name, version) == 0 || error_no_memory(err))
                 : error_set(err, ERROR_SYSTEM, "it is too old to say which versions it serves");
    }
    json_decref(reply);
    if (!ok)
        json_decref(versions);
    return ok ? versions : NULL;
}

static bool serves(const struct follower *follower, const char *name, const json_t *version)
{
    struct error absence;
    struct classifier *own = classifiers_find(follower->classifiers, name, &absence);
    bool same = own && strcmp(own->version, json_string_value(version)) == 0;

    classifier_drop(own);
    return same;
}

static bool fetch_file(struct follower *follower, const char *name, json_t *version,
                       struct error *err)
{
    char path[sizeof ROUTE "//file" + CLASSIFIER_NAME_SIZE];
    struct classifier *classifier = NULL;
    struct buffer file = {0};

    snprintf(path, sizeof path, ROUTE "/%s/file", name);
    if (remote_request(follower->remote, path, NULL, &file, err)) {
        classifier = classifiers_put(follower->classifiers, name, file.data, file.size, err);
        if (!classifier && err->kind == ERROR_INVALID)
            json_object_set(follower->refused, name, version);
    }
    buffer_release(&file);
    classifier_drop(classifier);
    return classifier != NULL;
}

/* Only what the learner was seen to drop: one that starts empty must not wipe a new replica. */
static void delete_dropped(struct follower *follower, const json_t *listed)
{
    const char *name;
    const json_t *version;
    struct error err;

    json_object_foreach (follower->listed, name, version) {
        if (json_object_get(listed, name))
            continue;
        json_object_del(follower->refused, name);
        if (!classifiers_delete(follower->classifiers, name, &err) && err.kind != ERROR_NOT_FOUND)
            log_error("cannot delete the classifier %s: %s", name, err.message);
    }
}

/* A fault that lasts is logged once. */
static void report(struct follower *follower, const struct error *err)
{
    if (err->kind != ERROR_CANCELLED && strcmp(err->message, follower->logged.message) != 0)
        log_warning("cannot follow %s: %s", remote_name(follower->settings->address), err->message);
    follower->logged = *err;
}

/* Returns whether all of the learner's classifiers now serve here. */
static bool catch_up(struct follower *follower)
{
    struct error err;
    json_t *listed = fetch_list(follower, &err), *version;
    const char *name;
    bool level = true;

    if (!listed) {
        report(follower, &err);
        return false;
    }
    delete_dropped(follower, listed);
    json_decref(follower->listed);
    follower->listed = listed;
    json_object_foreach (listed, name, version) {
        if (serves(follower, name, version))
            continue;
        if (follower->stopping || json_equal(version, json_object_get(follower->refused, name))) {
            level = false;
        } else if (!fetch_file(follower, name, version, &err)) {
            level = false;
            report(follower, &err);
        }
    }
    return level;
}

static void *follower_main(void *argument)
{
    struct follower *follower = argument;
    struct error ignored;

    for (; !follower->stopping;
         stop_sleep(follower->settings->seconds, &follower->stopping, &ignored)) {
        if (!catch_up(follower))
            continue;
        follower->level_at = clock_seconds();
        if (follower->logged.kind != ERROR_NONE)
            log_info("following %s again", remote_name(follower->settings->address));
        follower->logged = (struct error){0};
    }
    return NULL;
}

bool follower_check(const struct follower_settings *settings, struct error *err)
{
    struct remote *remote =
        remote_new(&(struct remote_settings){.address = settings->address}, err);

    remote_free(remote);
    return remote || error_prefix(err, "--follow");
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
        follower->started = errno == 0;
        if (follower->started)
            return follower;
        error_from_errno(err, "cannot start the thread that follows");
    }
    follower_free(follower);
    return NULL;
}

void follower_free(struct follower *follower)
{
    if (!follower)
        return;
    follower->stopping = true;
    if (follower->started)
        pthread_join(follower->thread, NULL);
    remote_free(follower->remote);
    json_decref(follower->listed);
    json_decref(follower->refused);
    free(follower);
}

double follower_lag(const struct follower *follower)
{
    return clock_seconds() - follower->level_at;
}
