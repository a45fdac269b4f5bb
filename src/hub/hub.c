#include "syzencoder/hub/hub.h"

#include "blob.h"
#include "syzencoder/base/digest.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

/* Smallest first, so that a model that lacks one fails before the long download. */
static const char *const file_names[] = {"config.json", "tokenizer.json", "model.safetensors"};

struct pull {
    const char *model;
    const char *revision;
    const atomic_bool *stop;
    struct hub_cache cache;
    char commit[HUB_SHA1_DIGITS + 1];
    bool pinned; /* the hub knows `commit` */
};

/* Whether `text` is up to `most` words with slashes between, safe in a path and in a URL. */
static bool is_words(const char *text, size_t most)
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

/* The cache spells the slash as "--", so a name with that would pass for another. */
static bool is_model_name(const char *text)
{
    return is_words(text, 2) && !strstr(text, "--");
}

static bool is_offline(void)
{
    static const char *const yes[] = {"1", "true", "yes", "on"};
    const char *value = getenv("HF_HUB_OFFLINE");

    for (size_t i = 0; value && i < COUNT_OF(yes); i++) {
        if (strcasecmp(value, yes[i]) == 0)
            return true;
    }
    return false;
}

static bool is_cached(struct pull *pull)
{
    bool found = hub_cache_resolve(&pull->cache, pull->revision, pull->commit);

    for (size_t i = 0; found && i < COUNT_OF(file_names); i++)
        found = hub_cache_has(&pull->cache, pull->commit, file_names[i]);
    return found;
}

/* Later files come from the first one's commit, in case the branch moves meanwhile. */
static void choose_commit(struct pull *pull, const struct hub_file *first)
{
    const char *commit =
        hub_is_hash(pull->revision, HUB_SHA1_DIGITS) ? pull->revision : first->commit;
    struct digest digest = digest_of(pull->revision, strlen(pull->revision));
    char stand_in[DIGEST_HEX_SIZE];

    /* A mirror that names no commit still needs a snapshot, which no real commit will share. */
    digest_to_hex(stand_in, &digest);
    pull->pinned = *commit != '\0';
    memcpy(pull->commit, pull->pinned ? commit : stand_in, HUB_SHA1_DIGITS);
}

static bool download_file(struct pull *pull, struct hub_client *client, size_t index,
                          struct error *err)
{
    struct hub_file file = {
        .model = pull->model,
        .revision = pull->pinned ? pull->commit : pull->revision,
        .name = file_names[index],
    };

    if (!hub_client_describe(client, &file, err))
        return false;
    if (index == 0)
        choose_commit(pull, &file);
    if (pull->pinned) {
        if (hub_cache_has(&pull->cache, pull->commit, file.name))
            return true;
        file.revision = pull->commit;
    }
    return hub_cache_make_folders(&pull->cache, pull->commit, err) &&
           hub_blob_obtain(&pull->cache, client, &file, pull->stop, err) &&
           hub_cache_link(&pull->cache, pull->commit, &file, err);
}

static bool download_files(struct pull *pull, struct error *err)
{
    struct hub_client *client = hub_client_new(pull->stop, err);
    bool ok = client != NULL;

    log_info("fetching %s into %s", pull->model, pull->cache.root);
    for (size_t i = 0; ok && i < COUNT_OF(file_names); i++)
        ok = download_file(pull, client, i, err) || error_prefix(err, "%s", file_names[i]);
    hub_client_free(client);
    return ok && (strcmp(pull->revision, pull->commit) == 0 ||
                  hub_cache_set_ref(&pull->cache, pull->revision, pull->commit, err));
}

static bool download(struct pull *pull, struct error *err)
{
    if (is_offline())
        return error_set(err, ERROR_NOT_FOUND,
                         "%s is not a folder, its revision %s is not in %s, and HF_HUB_OFFLINE "
                         "forbids a download",
                         pull->model, pull->revision, pull->cache.root);

    int lock = hub_cache_lock(&pull->cache, pull->stop, err);
    /* Whoever held the lock may have done the work. */
    bool ok = lock >= 0 && (is_cached(pull) || download_files(pull, err));
    if (lock >= 0)
        close(lock);
    return ok || error_prefix(err, "cannot download %s", pull->model);
}

static bool check_names(const char *model, const char *revision, struct error *err)
{
    struct stat status;

    if (stat(model, &status) == 0)
        return error_set(err, ERROR_INVALID, "%s is a file; name the folder that holds the model",
                         model);
    if (is_model_name(model))
        return is_words(revision, SIZE_MAX) ||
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

    struct pull pull = {.model = model, .revision = revision, .stop = stop};
    bool ok = check_names(model, revision, err) && hub_cache_init(&pull.cache, model, err) &&
              (is_cached(&pull) || download(&pull, err));
    return ok ? hub_cache_snapshot(&pull.cache, pull.commit, err) : NULL;
}
