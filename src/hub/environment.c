#include "environment.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define BLANKS " \t\r\n"

/* The first whose variable is set gives the path. A zeroed one ends a table. */
struct place {
    const char *variable;
    const char *below;
};

static const struct place cache_places[] = {
    {"HF_HUB_CACHE", ""},
    {"HUGGINGFACE_HUB_CACHE", ""}, /* its older name */
    {"HF_HOME", "/hub"},
    {"XDG_CACHE_HOME", "/huggingface/hub"},
    {"HOME", "/.cache/huggingface/hub"},
    {0},
};

static const struct place token_places[] = {
    {"HF_TOKEN_PATH", ""},
    {"HF_HOME", "/token"},
    {"XDG_CACHE_HOME", "/huggingface/token"},
    {"HOME", "/.cache/huggingface/token"},
    {0},
};

/* Leaves `out` empty if no variable is set. */
static bool find_place(char *out, size_t size, const struct place *place, struct error *err)
{
    const char *home = getenv("HOME");

    *out = '\0';
    for (; place->variable; place++) {
        const char *base = environment_get(place->variable, NULL);

        if (!base)
            continue;

        bool tilde = home && strncmp(base, "~/", 2) == 0;
        int length = snprintf(out, size, "%s%s%s", tilde ? home : "", base + tilde, place->below);
        return (size_t)length < size ||
               error_set(err, ERROR_INVALID, "%s is too long", place->variable);
    }
    return true;
}

bool hub_find_cache(char *out, size_t size, struct error *err)
{
    return find_place(out, size, cache_places, err) &&
           (*out || error_set(err, ERROR_INVALID, "there is no folder for downloads: set HF_HOME"));
}

static bool is_true(const char *variable)
{
    static const char *const yes[] = {"1", "true", "yes", "on"};

    for (size_t i = 0; i < COUNT_OF(yes); i++) {
        if (strcasecmp(environment_get(variable, ""), yes[i]) == 0)
            return true;
    }
    return false;
}

static const char *first_set(const char *variable, const char *older)
{
    return environment_get(variable, NULL) ? variable : older;
}

const char *hub_offline_variable(void)
{
    const char *variable = first_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");

    return is_true(variable) ? variable : NULL;
}

static bool take_token(struct hub_token *token, const char *text, struct error *err)
{
    size_t length = 0;

    text += strspn(text, BLANKS);
    while (isgraph((unsigned char)text[length]))
        length++;
    if (text[length + strspn(text + length, BLANKS)])
        return error_set(err, ERROR_INVALID, "%s holds a character that no token has",
                         token->source);
    if (length > 0)
        token->text = memory_copy(text, length, err);
    return length == 0 || token->text;
}

bool hub_find_token(struct hub_token *token, struct error *err)
{
    char path[PATH_MAX];
    struct buffer file = {0};

    *token = (struct hub_token){.source = first_set("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")};
    if (is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return true;
    if (!take_token(token, environment_get(token->source, ""), err) ||
        !find_place(path, sizeof path, token_places, err))
        return false;
    if (token->text || access(path, F_OK) != 0)
        return true;
    token->source = "the file of 'hf auth login'";

    bool ok = file_read(path, 64 * KIB, &file, err) && take_token(token, file.data, err);
    buffer_release(&file);
    return ok;
}
