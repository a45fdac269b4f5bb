#include "model_folder.h"
#include "run.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/hub/locate.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RUN_KEY  "syzencoder_run"
#define FORM_KEY "syzencoder_form"

enum { USUAL_HIDDEN = 128, USUAL_HEAD_SIZE = 32 };

static const struct bundled_shape {
    const char *name;
    size_t layers, expansion, positions;
} bundled_shapes[] = {
    [OBJECTIVE_MLM] = {"mini", 4, 3, 512},
    [OBJECTIVE_COVERAGE] = {"scout", 2, 2, 32},
};

static const char *const text_names[FOLDER_TEXTS] = {
    [TEXT_TOKENIZER] = "tokenizer.json",
    [TEXT_CONFIG] = "config.json",
    [TEXT_TOKENIZER_CONFIG] = "tokenizer_config.json",
};

static bool read_from(const char *folder, const char *name, struct buffer *out, struct error *err)
{
    return file_read(path_join(folder, name).text, 256 * MIB, out, err);
}

static bool read_bundled_tokenizer(struct model_folder *folder, struct error *err)
{
    const char *name = bundled_shapes[folder->objective].name;
    char *bundled = model_locate(name, NULL, NULL, err);
    bool ok = bundled && read_from(bundled, "tokenizer.json", &folder->texts[TEXT_TOKENIZER], err);

    log_info("%s has no tokenizer.json, so the model gets that of %s; train-tokenizer makes one "
             "for your programs",
             folder->path, name);
    free(bundled);
    return ok;
}

/* `chosen` is a file, the folder that holds it, or NULL. */
static bool read_tokenizer(struct model_folder *folder, const char *chosen, struct error *err)
{
    struct buffer *text = &folder->texts[TEXT_TOKENIZER];
    const char *place = chosen ? chosen : folder->path;
    struct stat status;
    bool is_file = chosen && !(stat(chosen, &status) == 0 && S_ISDIR(status.st_mode));
    bool ok = is_file ? file_read(chosen, 256 * MIB, text, err)
                      : read_from(place, "tokenizer.json", text, err);

    if (!ok && (chosen || err->kind != ERROR_NOT_FOUND || !read_bundled_tokenizer(folder, err)))
        return false;
    folder->tokenizer = tokenizer_parse(text->data, text->size, err);
    return folder->tokenizer || error_prefix(err, "the tokenizer in %s", place);
}

/* Takes `value`, which is NULL if memory ran out. */
static bool print_json(struct buffer *out, json_t *value, struct error *err)
{
    bool ok =
        json_write_with(out, value, JSON_SORT_KEYS | JSON_INDENT(2) | JSON_REAL_PRECISION(15), err);

    buffer_puts(out, "\n");
    json_decref(value);
    return ok && buffer_check(out, err);
}

/* Left to itself, `transformers` would read the tokenizer as the WordPiece of the first BERT. */
static bool describe_tokenizer(struct model_folder *folder, struct error *err)
{
    const struct tokenizer *tokenizer = folder->tokenizer;
    uint32_t mask = 0, pad = (uint32_t)folder->config.pad_token;
    bool masks = folder->objective == OBJECTIVE_MLM;
    bool pads = pad < tokenizer_size(tokenizer) && tokenizer_is_special(tokenizer, pad);

    if (masks && !model_find_mask(&mask, tokenizer, err))
        return false;
    return print_json(&folder->texts[TEXT_TOKENIZER_CONFIG],
                      json_merged(json_pack(masks ? "{ss ss}" : "{ss}", "tokenizer_class",
                                            "PreTrainedTokenizerFast", "mask_token",
                                            tokenizer_piece(tokenizer, mask)),
                                  json_pack(pads ? "{sI ss}" : "{sI}", "model_max_length",
                                            (json_int_t)folder->config.max_tokens, "pad_token",
                                            pads ? tokenizer_piece(tokenizer, pad) : NULL)),
                      err);
}

/* `config` may hold the form of the model or tokenizer to start from. Text needs no entry. */
static bool settle_form(const struct model_folder *folder, json_t *config, struct error *err)
{
    const char *inherited = json_string_value(json_object_get(config, FORM_KEY));
    enum form form = FORM_TEXT;

    if (folder->objective == OBJECTIVE_COVERAGE)
        form = FORM_CALLS;
    else if ((inherited && !form_find(&form, inherited, err)) ||
             !form_choose(&form, folder->canonical, form, NULL, err))
        return false;
    return (form == FORM_TEXT && !inherited) ||
           json_object_set_new(config, FORM_KEY, json_string(form_names[form])) == 0 ||
           error_no_memory(err);
}

/* Takes `config`, and makes it that of a model in f32 for the objective. */
static bool settle_config(struct model_folder *folder, json_t *config, struct error *err)
{
    static const char *const classes[][2] = {
        [OBJECTIVE_MLM] = {"BertForMaskedLM", "RobertaForMaskedLM"},
        [OBJECTIVE_COVERAGE] = {"BertModel", "RobertaModel"},
    };
    struct buffer *text = &folder->texts[TEXT_CONFIG];
    const char *type = json_string_value(json_object_get(config, "model_type"));
    bool roberta = type && strcmp(type, architecture_names[ARCHITECTURE_ROBERTA]) == 0;
    json_t *changes =
        json_pack("{s[s] sb ss ss}", "architectures", classes[folder->objective][roberta],
                  "tie_word_embeddings", true, "dtype", "float32", "torch_dtype", "float32");

    text->failed = json_object_update(config, changes) != 0;
    json_decref(changes);

    bool ok = settle_form(folder, config, err) && print_json(text, json_incref(config), err);
    json_decref(config);
    return ok && model_config_parse(&folder->config, text->data, text->size, err) &&
           describe_tokenizer(folder, err);
}

/* The number of heads must divide the width. */
static size_t usual_heads(size_t hidden)
{
    size_t heads = max_size(hidden / USUAL_HEAD_SIZE, 1);

    while (hidden % heads != 0)
        heads--;
    return heads;
}

static json_int_t either(size_t chosen, size_t usual)
{
    return (json_int_t)(chosen > 0 ? chosen : usual);
}

/* No dropout: a small model that trains for minutes is short of steps, not of data. */
bool model_folder_plan_new(struct model_folder *folder, const struct new_model *shape,
                           size_t max_tokens, struct error *err)
{
    const struct bundled_shape *usual = &bundled_shapes[folder->objective];
    const struct buffer *text = &folder->texts[TEXT_TOKENIZER];
    size_t hidden = (size_t)either(shape->hidden, USUAL_HIDDEN);

    if (!read_tokenizer(folder, shape->tokenizer, err))
        return false;

    json_t *tokenizer = json_parse(text->data, text->size, &(struct json_limits){32, SIZE_MAX},
                                   JSON_ALLOW_NUL, err);
    if (!tokenizer)
        return false;

    json_t *config =
        json_pack("{ss sI sI sI sI sI sI si si ss sf sf sf sO*}", "model_type", "bert",
                  "vocab_size", (json_int_t)tokenizer_size(folder->tokenizer), "hidden_size",
                  (json_int_t)hidden, "num_hidden_layers", either(shape->layers, usual->layers),
                  "num_attention_heads", either(shape->heads, usual_heads(hidden)),
                  "intermediate_size", either(shape->intermediate, usual->expansion * hidden),
                  "max_position_embeddings", (json_int_t)max_size(max_tokens, usual->positions),
                  "type_vocab_size", 2, "pad_token_id", 0, "hidden_act", "gelu", "layer_norm_eps",
                  1e-12, "hidden_dropout_prob", 0.0, "attention_probs_dropout_prob", 0.0, FORM_KEY,
                  json_object_get(json_object_get(tokenizer, "model"), BPE_FORM_KEY));
    json_decref(tokenizer);
    return settle_config(folder, config, err);
}

bool model_folder_plan_like(struct model_folder *folder, const char *source, struct error *err)
{
    struct buffer text = {0};
    json_t *config = NULL;
    struct stat ours, theirs;

    if (stat(folder->path, &ours) == 0 && stat(source, &theirs) == 0 &&
        file_is_same(&ours, &theirs))
        return error_set(err, ERROR_INVALID,
                         "%s holds the model to start from: choose another folder", folder->path);
    if (read_tokenizer(folder, source, err) && read_from(source, "config.json", &text, err))
        config = json_parse(text.data, text.size, &(struct json_limits){32, 500000}, 0, err);
    buffer_release(&text);
    return config && settle_config(folder, config, err);
}

void model_folder_release(struct model_folder *folder)
{
    for (size_t i = 0; i < FOLDER_TEXTS; i++)
        buffer_release(&folder->texts[i]);
    tokenizer_free(folder->tokenizer);
}

/* Whether the file is there with other contents than ours. One that cannot be read is. */
static bool has_other(const struct model_folder *folder, enum folder_text which)
{
    struct file_path path = path_join(folder->path, text_names[which]);

    return access(path.text, F_OK) == 0 && !run_file_holds(path.text, &folder->texts[which]);
}

static bool has_weights(const struct model_folder *folder)
{
    return access(path_join(folder->path, MODEL_WEIGHTS).text, F_OK) == 0;
}

bool model_folder_check_vacant(const struct model_folder *folder, const char *run, bool *done,
                               struct error *err)
{
    const char *other = has_weights(folder) ? "model" : NULL;
    char maker[SAFETENSORS_PEEK_SIZE];

    safetensors_peek(path_join(folder->path, MODEL_WEIGHTS).text, RUN_KEY, maker);
    *done = strcmp(maker, run) == 0;
    for (enum folder_text which = 0; !other && which < FOLDER_TEXTS; which++)
        other = has_other(folder, which) ? text_names[which] : NULL;
    return *done || !other ||
           error_set(err, ERROR_INVALID, "%s already holds another %s; --overwrite replaces it",
                     folder->path, other);
}

/* Weights that were made for another tokenizer or config must never be found beside ours. */
static bool publish_text(const struct model_folder *folder, enum folder_text which,
                         struct error *err)
{
    const struct buffer *text = &folder->texts[which];
    struct file_path path = path_join(folder->path, text_names[which]);

    file_sweep_beside(path.text);
    return (!has_weights(folder) || !has_other(folder, which) ||
            file_remove(path_join(folder->path, MODEL_WEIGHTS).text, err)) &&
           file_replace(path.text, text->data, text->size, err);
}

bool model_folder_publish(const struct model_folder *folder, const struct trainer *trainer,
                          const char *run, const struct coverage_head *head, struct error *err)
{
    for (enum folder_text which = 0; which < FOLDER_TEXTS; which++) {
        if (!publish_text(folder, which, err))
            return false;
    }

    json_t *metadata = json_pack(run ? "{ss ss}" : "{ss}", "format", "pt", RUN_KEY, run);
    if (head)
        metadata = json_merged(metadata, coverage_head_metadata(head));
    return trainer_save_weights(trainer, path_join(folder->path, MODEL_WEIGHTS).text, head,
                                metadata, err);
}
