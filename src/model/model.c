#include "folder.h"

#include "syzencoder/base/file.h"

#include <stdlib.h>
#include <string.h>

#define SHARD_INDEX MODEL_WEIGHTS ".index.json"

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
    {"pytorch_model.bin", MODEL_WEIGHTS, CONVERT_WEIGHTS},
    {"pytorch_model.bin.index.json", MODEL_WEIGHTS, CONVERT_WEIGHTS},
    {"vocab.txt", "tokenizer.json", "it is a WordPiece vocabulary, and only byte-level BPE works"},
    {"adapter_config.json", NULL,
     "merge the adapter into the model with PEFT's merge_and_unload()"},
};

static bool refuse_other_forms(const struct model *model, struct error *err)
{
    bool sharded = folder_has(model, SHARD_INDEX);

    for (size_t i = 0; i < COUNT_OF(other_forms); i++) {
        const char *ours = other_forms[i].unless;
        bool has_ours =
            ours && (folder_has(model, ours) || (sharded && !strcmp(ours, MODEL_WEIGHTS)));

        if (!has_ours && folder_has(model, other_forms[i].name))
            return error_set(err, ERROR_INVALID, "%s/%s is not read: %s", model->folder,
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

static bool open_shards(struct model *model, json_t *index, struct error *err)
{
    json_t *map = json_object_get(index, "weight_map"), *name;
    struct shard_paths shards = {0};
    const char *tensor;
    bool ok = json_object_size(map) > 0 || error_set(err, ERROR_INVALID, "it has no weight_map");

    json_object_foreach (map, tensor, name)
        ok = ok && add_shard_path(&shards, model->folder, json_string_value(name), err);
    if (ok) {
        qsort(shards.paths, shards.count, sizeof *shards.paths, compare_paths);
        model->file = safetensors_open_shards((const char *const *)shards.paths, shards.count,
                                              model->folder, err);
    }
    while (shards.count > 0)
        free(shards.paths[--shards.count]);
    return model->file != NULL;
}

static bool open_weights(struct model *model, struct error *err)
{
    struct file_path path = path_join(model->folder, MODEL_WEIGHTS);

    if (folder_has(model, MODEL_WEIGHTS) || !folder_has(model, SHARD_INDEX))
        model->file = safetensors_open(path.text, path.text, err);
    else
        folder_read(model, SHARD_INDEX, NULL, open_shards, err);
    if (!model->file)
        return false;
    model->weights = weights_in(model->file, &model->config);
    for (size_t i = 0; i <= model->config.layers; i++) {
        struct tensor_group group = tensors_at_index(&model->weights, i);

        if (!tensor_group_check(&group, model->file, err))
            return false;
    }
    return true;
}

static bool load_tokenizer(struct model *model, struct error *err)
{
    struct file_path path = path_join(model->folder, "tokenizer.json");

    model->tokenizer = tokenizer_load(path.text, err);
    if (!model->tokenizer)
        return false;
    if (tokenizer_size(model->tokenizer) > model->config.vocabulary)
        return error_set(err, ERROR_INVALID,
                         "%s has %zu tokens, but the config's vocab_size is %zu", path.text,
                         tokenizer_size(model->tokenizer), model->config.vocabulary);
    return tokenizer_overhead(model->tokenizer) < model->config.max_tokens ||
           error_set(err, ERROR_INVALID, "%s adds more tokens than the model has positions for",
                     path.text);
}

static bool load_config(struct model *model, struct error *err)
{
    struct file_path path = path_join(model->folder, "config.json");
    struct buffer text = {0};
    bool ok = file_read(path.text, 16 * MIB, &text, err) &&
              (model_config_parse(&model->config, text.data, text.size, err) ||
               error_prefix(err, "%s", path.text));

    model->default_tokens = model->config.max_tokens;
    buffer_release(&text);
    return ok;
}

struct model *model_open(const char *folder, const char *name, struct error *err)
{
    struct model *model = memory_new(1, sizeof *model, err);

    if (!model)
        return NULL;
    pthread_mutex_init(&model->fingerprint_lock, NULL);
    model->name = memory_copy(name, strlen(name), err);
    model->folder = memory_copy(folder, strlen(folder), err);
    if (model->name && model->folder && load_config(model, err) && refuse_other_forms(model, err) &&
        load_tokenizer(model, err) && folder_read_tokenizer_config(model, err) &&
        folder_read_modules(model, err) && open_weights(model, err))
        return model;
    model_free(model);
    return NULL;
}

void model_free(struct model *model)
{
    if (!model)
        return;
    safetensors_close(model->file);
    tokenizer_free(model->tokenizer);
    pthread_mutex_destroy(&model->fingerprint_lock);
    free(model->name);
    free(model->folder);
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
