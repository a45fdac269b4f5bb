/* What --model names: a folder, a bundled model, or a model on the hub. */
#include "syzencoder/hub/locate.h"

#include "cache.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <ctype.h>
#include <libgen.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *const bundled_models[] = {"mini", "scout", NULL};

/* From the program's own folder: in a build, and in an installation that may have been moved. */
static const char *const nearby[] = {"bundled", "../share/syzencoder"};

bool hub_is_words(const char *text, size_t most)
{
    size_t words = 1;

    for (const char *c = text;; c++) {
        bool starts_word = c == text || c[-1] == '/';

        if (isalnum((unsigned char)*c) || *c == '_')
            continue;
        if (starts_word || !strchr("./-", *c))
            return false;
        if (!*c)
            return words <= most && c - text <= HUB_LONGEST_NAME;
        words += *c == '/';
    }
}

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
        return error_set(err, ERROR_INVALID, "%s is a URL; name the model as OWNER/NAME", model);
    return error_from_errno(err, "'%s' is not a hub name, and cannot be opened as a folder", model);
}

char *hub_locate(const char *model, const char *revision, const atomic_bool *stop,
                 struct error *err)
{
    struct stat status;

    if (stat(model, &status) == 0 && S_ISDIR(status.st_mode))
        return memory_copy(model, strlen(model), err);
    if (!revision)
        revision = strcmp(model, HUB_DEFAULT_MODEL) == 0 ? HUB_DEFAULT_REVISION : "main";
    return check_names(model, revision, err) ? hub_cache_pull(model, revision, stop, err) : NULL;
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
    for (const char *const *name = bundled_models; *name; name++) {
        if (strcmp(model, *name) == 0 && !holds_model(model))
            return locate_bundled(model, err);
    }
    return hub_locate(model, revision, stop, err);
}

static bool bundled_has_weights(const char *name, const char *fingerprint)
{
    struct error ignored;
    char *folder = model_locate(name, NULL, NULL, &ignored);
    char *path = folder ? memory_format(&ignored, "%s/model.safetensors", folder) : NULL;
    bool has = path && hub_file_has_digest(path, fingerprint);

    free(path);
    free(folder);
    return has;
}

bool model_find(const char *fingerprint, char **model, char **revision, struct error *err)
{
    for (const char *const *name = bundled_models; *name; name++) {
        if (bundled_has_weights(*name, fingerprint)) {
            *model = memory_copy(*name, strlen(*name), err);
            return *model != NULL;
        }
    }
    return hub_cache_find(fingerprint, model, revision, err);
}
