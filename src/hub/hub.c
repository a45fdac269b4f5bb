/* What --model names: a folder, a bundled model, or a model on the hub. */
#include "syzencoder/hub/locate.h"

#include "download.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/stop.h"

#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

const char *const bundled_models[] = {"mini", "scout", NULL};

/* From the program's own folder: in a build, and in an installation that may have been moved. */
static const char *const nearby[] = {"bundled", "../share/syzencoder"};

static bool check_names(const char *model, const char *revision, struct error *err)
{
    struct stat status;

    if (stat(model, &status) == 0)
        return error_set(err, ERROR_INVALID, "%s is a file; name the folder that holds the model",
                         model);
    /* The cache writes the slash as "--", so a name that contains that would be ambiguous. */
    if (hub_is_words(model, 2) && !strstr(model, "--"))
        return hub_is_words(revision, SIZE_MAX) ||
               error_set(err, ERROR_INVALID, "'%s' is not a branch, tag or commit", revision);
    if (strstr(model, "://"))
        return error_set(err, ERROR_INVALID, "the model is a URL; name it as OWNER/NAME");
    return error_from_errno(err, "'%s' is not a hub name, and cannot be opened as a folder", model);
}

static bool download(struct snapshot *snapshot, const atomic_bool *stop, struct error *err)
{
    const char *offline = hub_offline_variable();

    if (!stop_check(stop, err))
        return false;
    if (offline)
        return error_set(err, ERROR_NOT_FOUND,
                         "%s is not a folder, its revision %s is not in %s, and %s "
                         "forbids a download",
                         snapshot->model, snapshot->revision, snapshot->root, offline);
    return hub_download(snapshot, stop, err) ||
           error_prefix(err, "cannot download %s", snapshot->model);
}

static char *locate_on_hub(const char *model, const char *revision, const atomic_bool *stop,
                           struct error *err)
{
    bool is_default = strcmp(model, HUB_DEFAULT_MODEL) == 0;
    struct snapshot snapshot = {.model = model, .revision = revision};
    int owner = (int)strcspn(model, "/");
    char path[PATH_MAX];

    if (!revision)
        snapshot.revision = is_default ? HUB_DEFAULT_REVISION : "main";
    snprintf(snapshot.folder, sizeof snapshot.folder, "models--%.*s%s%s", owner, model,
             model[owner] ? "--" : "", model[owner] ? model + owner + 1 : "");
    if (check_names(model, snapshot.revision, err) && hub_find_cache(&snapshot, err) &&
        (snapshot_is_whole(&snapshot) || download(&snapshot, stop, err)))
        return memory_format(err, "%s",
                             snapshot_path(path, &snapshot, "snapshots", snapshot.commit));
    if (is_default && err->kind != ERROR_CANCELLED && err->kind != ERROR_MEMORY)
        error_prefix(err,
                     "SyzEncoder cannot be had (--model scout is bundled, and needs no download)");
    return NULL;
}

static bool holds_model(const char *folder)
{
    char path[PATH_MAX];

    return snprintf(path, sizeof path, "%s/config.json", folder) < PATH_MAX &&
           access(path, F_OK) == 0;
}

static char *locate_bundled(const char *name, struct error *err)
{
    char program[PATH_MAX], candidate[PATH_MAX], folder[PATH_MAX];
    const char *home = realpath("/proc/self/exe", program) ? dirname(program) : NULL;

    for (size_t i = 0; home && i < COUNT_OF(nearby); i++) {
        if (snprintf(candidate, sizeof candidate, "%s/%s/%s", home, nearby[i], name) < PATH_MAX &&
            realpath(candidate, folder) && holds_model(folder))
            return memory_format(err, "%s", folder);
    }
    if (snprintf(folder, sizeof folder, "%s/%s", PKGDATADIR, name) < PATH_MAX &&
        holds_model(folder))
        return memory_format(err, "%s", folder);
    error_set(err, ERROR_NOT_FOUND, "the bundled model is neither beside the program nor in %s",
              folder);
    return NULL;
}

char *model_locate(const char *model, const char *revision, const atomic_bool *stop,
                   struct error *err)
{
    struct stat status;

    for (const char *const *name = bundled_models; *name; name++) {
        if (strcmp(model, *name) == 0 && !holds_model(model))
            return locate_bundled(model, err);
    }
    if (stat(model, &status) == 0 && S_ISDIR(status.st_mode))
        return memory_copy(model, strlen(model), err);
    return locate_on_hub(model, revision, stop, err);
}

bool model_find(const char *fingerprint, char **model, char **revision, struct error *err)
{
    for (const char *const *name = bundled_models; *name; name++) {
        char *folder = model_locate(*name, NULL, NULL, err);
        bool found = folder && hub_has_weights(folder, fingerprint);

        free(folder);
        if (found)
            return (*model = memory_copy(*name, strlen(*name), err)) != NULL;
    }
    return hub_cache_find(fingerprint, model, revision, err);
}
