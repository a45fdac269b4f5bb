/*
 * What `transformers` lays over tokenizer.json. Its versions differ in which of the two wins, so
 * where they disagree the folder is refused.
 */
#include "folder.h"

#include <string.h>

#define OUT_OF_STEP "; saving the tokenizer again with save_pretrained() brings the files into line"

static const struct fixed_setting fixed_settings[] = {
    {"truncation_side", "right"}, {"do_lower_case", NULL},        {"split_special_tokens", NULL},
    {"auto_map", NULL},           {"fast_tokenizer_files", NULL}, {0},
};

static bool check_class(const struct model *model, const json_t *root, struct error *err)
{
    const char *name = json_string_value(json_object_get(root, "tokenizer_class"));

    if (name && starts_with(name, "RobertaTokenizer"))
        return tokenizer_overhead(model->tokenizer) > 0 ||
               error_set(
                   err, ERROR_INVALID,
                   "tokenizer_class %.60s adds markers, and tokenizer.json adds none" OUT_OF_STEP,
                   name);
    return !name || starts_with(name, "PreTrainedTokenizer") ||
           starts_with(name, "TokenizersBackend") || starts_with(name, "GPT2Tokenizer") ||
           error_set(err, ERROR_INVALID,
                     "tokenizer_class %.60s is not supported, only PreTrainedTokenizerFast, "
                     "GPT2Tokenizer and RobertaTokenizer",
                     name);
}

static bool check_switch(const json_t *root, const char *key, bool actual, struct error *err)
{
    const json_t *value = json_object_get(root, key);

    return !json_is_boolean(value) || json_is_true(value) == actual ||
           error_set(err, ERROR_INVALID,
                     "%s is %s, and tokenizer.json does otherwise: make them agree", key,
                     actual ? "false" : "true");
}

static bool check_switches(const struct model *model, const json_t *root, struct error *err)
{
    struct tokens frame = {0};
    /* No version takes a marker away when one of these is false. */
    bool ok = tokenizer_encode(model->tokenizer, &frame, "", 0, SIZE_MAX, err) &&
              (frame.leading > 0 || check_switch(root, "add_bos_token", false, err)) &&
              (frame.trailing > 0 || check_switch(root, "add_eos_token", false, err));

    tokens_release(&frame);
    return ok && check_switch(root, "add_prefix_space",
                              tokenizer_adds_prefix_space(model->tokenizer), err);
}

/* The entry of tokenizer.json for the token that `content` spells. */
static const json_t *find_added(const struct model *model, const char *key, const char *content,
                                struct error *err)
{
    const json_t *added = json_object_get(tokenizer_settings(model->tokenizer), "added_tokens");

    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *entry = json_array_get(added, i);

        if (strcmp(json_string_value(json_object_get(entry, "content")), content) == 0)
            return entry;
    }
    error_set(err, ERROR_INVALID,
              "%.60s has \"%.60s\", which tokenizer.json does not add" OUT_OF_STEP, key, content);
    return NULL;
}

bool model_find_mask(uint32_t *id, const struct tokenizer *tokenizer, struct error *err)
{
    for (*id = 0; *id < tokenizer_size(tokenizer); ++*id) {
        const char *piece = tokenizer_piece(tokenizer, *id);

        if (piece && (strcmp(piece, "<mask>") == 0 || strcmp(piece, "[MASK]") == 0))
            return true;
    }
    return error_set(err, ERROR_INVALID, "the tokenizer has no <mask> token");
}

/* pretrain names such a token even if only the vocabulary has it. Programs do not spell it. */
static bool is_plain_mask(const struct tokenizer *tokenizer, const char *content)
{
    struct error ignored;
    uint32_t id;

    return model_find_mask(&id, tokenizer, &ignored) &&
           strcmp(tokenizer_piece(tokenizer, id), content) == 0;
}

/* A token is a string, or an object with its content. Anything else names none. */
static bool check_token(const struct model *model, const char *key, const json_t *token,
                        struct error *err)
{
    static const char *const flags[] = {"lstrip", "rstrip", "single_word"};
    const char *content =
        json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);

    if (!content || !*content ||
        (strcmp(key, "mask_token") == 0 && is_plain_mask(model->tokenizer, content)))
        return true;

    const json_t *entry = find_added(model, key, content, err);
    /* Only here does a token's description replace the one that it has. */
    for (size_t i = 0; entry && strcmp(key, "added_tokens_decoder") == 0 && i < COUNT_OF(flags);
         i++) {
        if (!check_switch(token, flags[i], json_is_true(json_object_get(entry, flags[i])), err))
            return error_prefix(err, "%s: \"%.60s\"", key, content);
    }
    return entry != NULL;
}

static bool check_tokens(const struct model *model, const char *key, json_t *tokens,
                         struct error *err)
{
    const char *name;
    size_t index;
    json_t *token;
    bool ok = true;

    json_array_foreach (tokens, index, token)
        ok = ok && check_token(model, key, token, err);
    json_object_foreach (tokens, name, token)
        ok = ok && check_token(model, key, token, err);
    return ok;
}

static bool read_special_tokens(struct model *model, json_t *root, struct error *err)
{
    const char *key;
    json_t *value;
    bool ok = json_is_object(root) || error_set(err, ERROR_INVALID, "it is not a JSON object");

    json_object_foreach (root, key, value) {
        const char *last_word = strrchr(key, '_');

        if (last_word && strcmp(last_word, "_token") == 0)
            ok = ok && check_token(model, key, value, err);
        else if (strstr(key, "_special_tokens") || strcmp(key, "added_tokens_decoder") == 0)
            ok = ok && check_tokens(model, key, value, err);
    }
    return ok;
}

static bool read_added_tokens(struct model *model, json_t *root, struct error *err)
{
    const char *content;
    json_t *id;
    bool ok = true;

    json_object_foreach (root, content, id)
        ok = ok && find_added(model, "it", content, err);
    return ok;
}

static bool read_config(struct model *model, json_t *root, struct error *err)
{
    return check_class(model, root, err) && check_switches(model, root, err) &&
           read_special_tokens(model, root, err) &&
           folder_read_length(model, root, "model_max_length", err);
}

/* Every call to a tokenizer sets its length and padding anew, but keeps its direction. */
static bool check_truncation(const struct model *model, struct error *err)
{
    static const struct fixed_setting direction[] = {{"direction", "Right"}, {0}};
    const json_t *settings = tokenizer_settings(model->tokenizer);

    return folder_check_settings(json_object_get(settings, "truncation"), direction, err) ||
           error_prefix(err, "%s/tokenizer.json: truncation", model->folder);
}

bool folder_read_tokenizer_config(struct model *model, struct error *err)
{
    return check_truncation(model, err) &&
           folder_read(model, "tokenizer_config.json", fixed_settings, read_config, err) &&
           folder_read(model, "special_tokens_map.json", NULL, read_special_tokens, err) &&
           folder_read(model, "added_tokens.json", NULL, read_added_tokens, err);
}
