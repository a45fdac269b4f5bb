/* Which files make a model. The weights come last, so a snapshot that has those is whole. */
#include "download.h"

#include "syzencoder/base/digest.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/stop.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

/* Fetched where they exist. */
static const char *const setting_files[] = {"tokenizer_config.json", "special_tokens_map.json",
                                            "added_tokens.json", "modules.json"};
static const char *const module_files[] = {"sentence_bert_config.json",
                                           "sentence_roberta_config.json",
                                           "config_sentence_transformers.json"};

struct pull {
    struct snapshot *snapshot;
    const char *model;
    const char *revision;
    bool pinned; /* the hub knows the snapshot's commit */
    struct hub_client client;
};

/* Later files come from the first one's commit, in case the branch moves meanwhile. */
static void choose_commit(struct pull *pull, const struct hub_file *first)
{
    const char *commit =
        hub_is_hash(pull->revision, HUB_SHA1_DIGITS) ? pull->revision : first->commit;
    struct digest digest = digest_of(pull->revision, strlen(pull->revision));
    char made_up[DIGEST_HEX_SIZE];

    /* A mirror that names no commit still needs a snapshot, which no real commit will share. */
    digest_to_hex(made_up, &digest);
    pull->pinned = *commit != '\0';
    memcpy(pull->snapshot->commit, pull->pinned ? commit : made_up, HUB_SHA1_DIGITS);
}

static bool describe(struct pull *pull, struct hub_file *file, const char *name, struct error *err)
{
    *file = (struct hub_file){
        .model = pull->model,
        .revision = pull->pinned ? pull->snapshot->commit : pull->revision,
        .name = name,
        .size = -1,
    };
    return hub_client_request(&pull->client, file, NULL, err) || error_prefix(err, "%s", name);
}

static bool download_file(struct pull *pull, struct hub_file *file, struct error *err)
{
    if (pull->pinned)
        file->revision = pull->snapshot->commit;
    return (pull->pinned && snapshot_has(pull->snapshot, file->name)) ||
           hub_blob_get(pull->snapshot, &pull->client, file, err);
}

static bool get_optional(struct pull *pull, const char *name, struct error *err)
{
    struct hub_file file;

    return describe(pull, &file, name, err) ? download_file(pull, &file, err) : file.absent;
}

static bool get_config(struct pull *pull, struct error *err)
{
    struct hub_file file;

    if (!describe(pull, &file, "config.json", err))
        return false;
    choose_commit(pull, &file);
    return download_file(pull, &file, err);
}

/* If the hub lacks `name` but has `other`, the error says how to convert that with `class`. */
static bool refuse_absent(struct pull *pull, const char *name, const char *other, const char *class,
                          struct error *err)
{
    struct hub_file file;
    struct error ignored;

    if (!describe(pull, &file, other, &ignored))
        return error_set(err, ERROR_NOT_FOUND, "%s: the model has no such file", name);
    return error_set(err, ERROR_INVALID,
                     "it has %s and no %s: convert it into a folder by "
                     "%s.from_pretrained('%s').save_pretrained(DIR)",
                     other, name, class, pull->model);
}

static bool get_tokenizer(struct pull *pull, struct error *err)
{
    return get_optional(pull, "tokenizer.json", err) &&
           (snapshot_has(pull->snapshot, "tokenizer.json") ||
            refuse_absent(pull, "tokenizer.json", "vocab.json", "AutoTokenizer", err));
}

static bool get_modules(struct pull *pull, struct error *err)
{
    json_t *modules = snapshot_json(pull->snapshot, "modules.json", err);
    char name[HUB_LONGEST_NAME + sizeof "/config.json"];
    bool ok = modules != NULL;

    for (size_t i = 0; ok && i < COUNT_OF(module_files); i++)
        ok = get_optional(pull, module_files[i], err);
    for (size_t i = 0; ok && i < json_array_size(modules); i++) {
        const char *path = json_string_value(json_object_get(json_array_get(modules, i), "path"));

        if (path && hub_is_words(path, 1)) {
            snprintf(name, sizeof name, "%s/config.json", path);
            ok = get_optional(pull, name, err);
        }
    }
    json_decref(modules);
    return ok;
}

static bool get_settings(struct pull *pull, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(setting_files); i++) {
        if (!get_optional(pull, setting_files[i], err))
            return false;
    }
    return !snapshot_has(pull->snapshot, "modules.json") || get_modules(pull, err);
}

static bool get_shards(struct pull *pull, struct error *err)
{
    char name[HUB_LONGEST_NAME + 1];
    struct hub_file file;

    while (snapshot_find_missing_shard(pull->snapshot, name, err)) {
        if (!*name)
            return true;
        if (!describe(pull, &file, name, err) || !download_file(pull, &file, err))
            return false;
        if (!snapshot_has(pull->snapshot, name))
            return error_set(err, ERROR_SYSTEM, "%s: its link in the cache leads nowhere", name);
    }
    return false;
}

static bool get_weights(struct pull *pull, struct error *err)
{
    if (!get_optional(pull, HUB_WEIGHTS, err))
        return false;
    return snapshot_has(pull->snapshot, HUB_WEIGHTS) ||
           (get_optional(pull, HUB_SHARD_INDEX, err) &&
            (snapshot_has(pull->snapshot, HUB_SHARD_INDEX)
                 ? get_shards(pull, err)
                 : refuse_absent(pull, HUB_WEIGHTS, "pytorch_model.bin", "AutoModel", err)));
}

static bool download_files(struct pull *pull, struct error *err)
{
    const char *commit = pull->snapshot->commit;
    char ref[PATH_MAX];

    log_info("fetching %s into %s", pull->model, pull->snapshot->root);
    if (!hub_find_token(&pull->client.token, err) || !(pull->client.http = client_new(err)) ||
        !get_config(pull, err) || !get_tokenizer(pull, err) || !get_settings(pull, err) ||
        !get_weights(pull, err))
        return false;
    return strcmp(pull->revision, commit) == 0 ||
           (file_make_folders_for(snapshot_path(ref, pull->snapshot, "refs", pull->revision),
                                  err) &&
            file_replace(ref, commit, strlen(commit), err));
}

/* The kernel drops the lock with its holder, so a killed download leaves none behind. */
static bool wait_for_lock(int fd, const char *path, const atomic_bool *stop, struct error *err)
{
    for (bool first = true; flock(fd, LOCK_EX | LOCK_NB) != 0; first = false) {
        if (errno != EWOULDBLOCK)
            return error_from_errno(err, "cannot lock %s", path);
        if (first)
            log_info("waiting for another process that is downloading this model");
        if (!stop_sleep(0.1, stop, err))
            return false;
    }
    return true;
}

bool hub_download(struct snapshot *snapshot, const char *model, const char *revision,
                  const atomic_bool *stop, struct error *err)
{
    struct pull pull = {snapshot, model, revision, .client.stop = stop};
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/.locks/%s/syzencoder.lock", snapshot->root, snapshot->folder);
    if (!file_make_folders_for(path, err))
        return false;

    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return error_from_errno(err, "cannot create %s", path);

    /* The process that held the lock may have downloaded everything. */
    bool ok = wait_for_lock(lock, path, stop, err) &&
              (snapshot_is_whole(snapshot, revision) || download_files(&pull, err));
    client_free(pull.client.http);
    free(pull.client.token.text);
    close(lock);
    return ok;
}
