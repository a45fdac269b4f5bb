#include "folder.h"

#include <stdlib.h>
#include <string.h>

#define WEIGHTS     "model.safetensors"
#define SHARD_INDEX WEIGHTS ".index.json"

#define CONVERT_WEIGHTS "convert it by AutoModel.from_pretrained(DIR).save_pretrained(DIR)"

enum { MOST_SHARDS = 256 };

/* Files that `transformers` reads in the place of ours, or on top of them. */
static const struct {
    const char *name;
    const char *unless; /* ours, or NULL */
    const char *cure;
} other_forms[] = {
    {"vocab.json", "tokenizer.json",
     "with merges.txt, convert it by AutoTokenizer.from_pretrained(DIR).save_pretrained(DIR)"},
    {"pytorch_model.bin", WEIGHTS, CONVERT_WEIGHTS},
    {"pytorch_model.bin.index.json", WEIGHTS, CONVERT_WEIGHTS},
    {"vocab.txt", "tokenizer.json", "it is a WordPiece vocabulary, and only byte-level BPE works"},
    {"adapter_config.json", NULL,
     "merge the adapter into the model with PEFT's merge_and_unload()"},
};

static bool refuse_other_forms(const char *folder, struct error *err)
{
    bool sharded = folder_has(folder, SHARD_INDEX);

    for (size_t i = 0; i < COUNT_OF(other_forms); i++) {
        const char *ours = other_forms[i].unless;
        bool has_ours = ours && (folder_has(folder, ours) || (sharded && !strcmp(ours, WEIGHTS)));

        if (!has_ours && folder_has(folder, other_forms[i].name))
            return error_set(err, ERROR_INVALID, "%s/%s is not read: %s", folder,
                             other_forms[i].name, other_forms[i].cure);
    }
    return true;
}

struct shard_paths {
    char *paths[MOST_SHARDS];
    size_t count;
};

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool add_shard_path(struct shard_paths *shards, const char *folder, const char *name,
                           struct error *err)
{
    if (!name || strchr(name, '/'))
        return error_set(err, ERROR_INVALID, "weight_map must name files in the folder");
    for (size_t i = 0; i < shards->count; i++) {
        if (strcmp(strrchr(shards->paths[i], '/') + 1, name) == 0)
            return true;
    }
    if (shards->count == MOST_SHARDS)
        return error_set(err, ERROR_INVALID, "over %d shards are not supported", MOST_SHARDS);
    shards->paths[shards->count] = memory_format(err, "%s/%s", folder, name);
    return shards->paths[shards->count++] != NULL;
}

static bool open_shards(struct model *model, const char *folder, json_t *index, struct error *err)
{
    json_t *map = json_object_get(index, "weight_map"), *name;
    struct shard_paths shards = {0};
    const char *tensor;
    bool ok = json_object_size(map) > 0 || error_set(err, ERROR_INVALID, "it has no weight_map");

    json_object_foreach (map, tensor, name)
        ok = ok && add_shard_path(&shards, folder, json_string_value(name), err);
    if (ok) {
        qsort(shards.paths, shards.count, sizeof *shards.paths, compare_paths);
        model->file =
            safetensors_open_shards((const char *const *)shards.paths, shards.count, folder, err);
    }
    while (shards.count > 0)
        free(shards.paths[--shards.count]);
    return model->file != NULL;
}

static bool check_weights(const struct model *model, struct error *err)
{
    struct tensor_group group = embeddings_tensors(&model->weights);
    bool ok = tensor_group_check(&group, model->file, err);

    for (size_t layer = 0; ok && layer < model->config.layers; layer++) {
        group = layer_tensors(&model->weights, layer);
        ok = tensor_group_check(&group, model->file, err);
    }
    return ok;
}

static bool check_tokenizer(const struct model *model, const char *path, struct error *err)
{
    size_t size = tokenizer_size(model->tokenizer);

    if (size > model->config.vocabulary) {
        return error_set(err, ERROR_INVALID,
                         "%s has %zu tokens, but the config's vocab_size is %zu", path, size,
                         model->config.vocabulary);
    }
    if (tokenizer_overhead(model->tokenizer) >= model->config.max_tokens) {
        return error_set(err, ERROR_INVALID, "%s adds more tokens than the model has positions for",
                         path);
    }
    return true;
}

static bool open_files(struct model *model, const char *folder, const char *config,
                       const char *tokenizer, const char *weights, struct error *err)
{
    if (!model_config_load(&model->config, config, err) || !refuse_other_forms(folder, err))
        return false;
    model->default_tokens = model->config.max_tokens;
    model->tokenizer = tokenizer_load(tokenizer, err);
    if (!model->tokenizer || !check_tokenizer(model, tokenizer, err) ||
        !folder_read_tokenizer_config(model, folder, err) ||
        !folder_read_modules(model, folder, err))
        return false;
    if (folder_has(folder, WEIGHTS) || !folder_has(folder, SHARD_INDEX))
        model->file = safetensors_open(weights, weights, err);
    else
        folder_read(model, folder, SHARD_INDEX, open_shards, err);
    if (!model->file)
        return false;
    model->weights = weights_in(model->file, &model->config);
    return check_weights(model, err);
}

struct model *model_open(const char *folder, const char *name, struct error *err)
{
    struct model *model = memory_new(1, sizeof *model, err);

    if (!model)
        return NULL;
    pthread_mutex_init(&model->fingerprint_lock, NULL);
    model->name = memory_copy(name, strlen(name), err);

    char *config = memory_format(err, "%s/config.json", folder);
    char *tokenizer = memory_format(err, "%s/tokenizer.json", folder);
    char *weights = memory_format(err, "%s/" WEIGHTS, folder);
    if (!model->name || !config || !tokenizer || !weights ||
        !open_files(model, folder, config, tokenizer, weights, err)) {
        model_free(model);
        model = NULL;
    }
    free(config);
    free(tokenizer);
    free(weights);
    return model;
}

void model_free(struct model *model)
{
    if (!model)
        return;
    safetensors_close(model->file);
    tokenizer_free(model->tokenizer);
    pthread_mutex_destroy(&model->fingerprint_lock);
    free(model->name);
    free(model);
}

bool model_has_mlm_head(const struct model *model)
{
    struct tensor_group group = mlm_head_tensors(&model->weights);

    return !model->config.untied && tensor_group_count_in(&group, model->file) > 0;
}

const char *model_fingerprint(struct model *model, struct error *err)
{
    struct digest digest;

    pthread_mutex_lock(&model->fingerprint_lock);
    if (!model->fingerprint[0] && safetensors_digest(model->file, &digest, err))
        digest_to_hex(model->fingerprint, &digest);
    bool known = model->fingerprint[0] != '\0';
    pthread_mutex_unlock(&model->fingerprint_lock);
    return known ? model->fingerprint : NULL;
}
