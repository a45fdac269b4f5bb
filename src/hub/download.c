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

/* Later files come from the first one's commit, in case the branch moves meanwhile. */
static void choose_commit(struct download *download)
{
    const char *revision = download->revision;
    const char *commit = hub_is_hash(revision, HUB_SHA1_DIGITS) ? revision : download->file.commit;
    struct digest digest = digest_of(revision, strlen(revision));
    char made_up[DIGEST_HEX_SIZE];

    /* A mirror that names no commit still needs a snapshot, which no real commit will share. */
    digest_to_hex(made_up, &digest);
    memcpy(download->snapshot->commit, *commit ? commit : made_up, HUB_SHA1_DIGITS);
    if (*commit)
        download->revision = download->snapshot->commit;
}

static bool describe(struct download *download, const char *name, struct error *err)
{
    download->file = (struct hub_file){.name = name, .size = -1};
    return hub_request(download, HUB_DESCRIBE_FILE, err) || error_prefix(err, "%s", name);
}

/* What a real commit has put in the snapshot cannot have changed. */
static bool get_described(struct download *download, struct error *err)
{
    bool is_commit = download->revision == download->snapshot->commit;

    return (is_commit && snapshot_has(download->snapshot, download->file.name)) ||
           blob_get(download, err) || error_prefix(err, "%s", download->file.name);
}

static bool get_file(void *download, const char *name, struct error *err)
{
    return describe(download, name, err) && get_described(download, err);
}

static bool get_optional(struct download *download, const char *name, struct error *err)
{
    return get_file(download, name, err) || download->file.absent;
}

static bool get_config(struct download *download, struct error *err)
{
    if (!describe(download, "config.json", err))
        return false;
    choose_commit(download);
    return get_described(download, err);
}

/* If the hub lacks `name` but has `other`, the error says how to convert that with `class`. */
static bool refuse_absent(struct download *download, const char *name, const char *other,
                          const char *class, struct error *err)
{
    if (!describe(download, other, err))
        return error_set(err, ERROR_NOT_FOUND, "%s: the model has no such file", name);
    return error_set(err, ERROR_INVALID,
                     "it has %s and no %s: convert it into a folder by "
                     "%s.from_pretrained('%s').save_pretrained(DIR)",
                     other, name, class, download->snapshot->model);
}

static bool get_tokenizer(struct download *download, struct error *err)
{
    return get_file(download, "tokenizer.json", err) ||
           (download->file.absent &&
            refuse_absent(download, "tokenizer.json", "vocab.json", "AutoTokenizer", err));
}

static bool get_modules(struct download *download, struct error *err)
{
    json_t *modules = snapshot_json(download->snapshot, "modules.json", err);
    char name[HUB_LONGEST_NAME + sizeof "/config.json"];
    bool ok = modules != NULL;

    for (size_t i = 0; ok && i < COUNT_OF(module_files); i++)
        ok = get_optional(download, module_files[i], err);
    for (size_t i = 0; ok && i < json_array_size(modules); i++) {
        const char *path = json_string_value(json_object_get(json_array_get(modules, i), "path"));

        if (path && hub_is_words(path, 1)) {
            snprintf(name, sizeof name, "%s/config.json", path);
            ok = get_optional(download, name, err);
        }
    }
    json_decref(modules);
    return ok;
}

static bool get_settings(struct download *download, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(setting_files); i++) {
        if (!get_optional(download, setting_files[i], err))
            return false;
    }
    return !snapshot_has(download->snapshot, "modules.json") || get_modules(download, err);
}

static bool get_weights(struct download *download, struct error *err)
{
    if (get_file(download, HUB_WEIGHTS, err))
        return true;
    if (download->file.absent && get_file(download, HUB_SHARD_INDEX, err))
        return snapshot_complete_shards(download->snapshot, get_file, download, err);
    return download->file.absent &&
           refuse_absent(download, HUB_WEIGHTS, "pytorch_model.bin", "AutoModel", err);
}

static bool get_model(struct download *download, struct error *err)
{
    const struct snapshot *snapshot = download->snapshot;
    char ref[PATH_MAX];

    log_info("fetching %s into %s", snapshot->model, snapshot->root);
    if (!hub_find_token(download, err) || !(download->client = client_new(err)) ||
        !get_config(download, err) || !get_tokenizer(download, err) ||
        !get_settings(download, err) || !get_weights(download, err))
        return false;
    return strcmp(snapshot->revision, snapshot->commit) == 0 ||
           (file_make_folders_for(snapshot_path(ref, snapshot, "refs", snapshot->revision), err) &&
            file_replace(ref, snapshot->commit, HUB_SHA1_DIGITS, err));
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

bool hub_download(struct snapshot *snapshot, const atomic_bool *stop, struct error *err)
{
    struct download download = {.snapshot = snapshot, .revision = snapshot->revision, .stop = stop};
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/.locks/%s/syzencoder.lock", snapshot->root, snapshot->folder);
    if (!file_make_folders_for(path, err))
        return false;

    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return error_from_errno(err, "cannot create %s", path);

    /* The process that held the lock may have downloaded everything. */
    bool ok = wait_for_lock(lock, path, stop, err) &&
              (snapshot_is_whole(snapshot) || get_model(&download, err));
    client_free(download.client);
    free(download.token);
    close(lock);
    return ok;
}
