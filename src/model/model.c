#include "syzencoder/model/model.h"

#include <stdlib.h>
#include <string.h>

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

static bool open_files(struct model *model, const char *config, const char *tokenizer,
                       const char *weights, struct error *err)
{
    if (!model_config_load(&model->config, config, err))
        return false;
    model->tokenizer = tokenizer_load(tokenizer, err);
    if (!model->tokenizer || !check_tokenizer(model, tokenizer, err))
        return false;
    model->file = safetensors_open(weights, weights, err);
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
    char *weights = memory_format(err, "%s/model.safetensors", folder);
    if (!model->name || !config || !tokenizer || !weights ||
        !open_files(model, config, tokenizer, weights, err)) {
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
