#include "download.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <ctype.h>
#include <unistd.h>

#define BLANKS " \t\r\n"

/* Where `variable` says, or else `name` in Hugging Face's folder. Empty if nothing is set. */
static bool find_place(char *out, size_t size, const char *variable, const char *name,
                       struct error *err)
{
    const struct {
        const char *variable, *below, *name;
    } places[] = {
        {variable, "", ""},
        {"HF_HOME", "/", name},
        {"XDG_CACHE_HOME", "/huggingface/", name},
        {"HOME", "/.cache/huggingface/", name},
    };
    const char *home = getenv("HOME");

    *out = '\0';
    for (size_t i = 0; !*out && i < COUNT_OF(places); i++) {
        const char *base = environment_get(places[i].variable, NULL);
        bool tilde = base && home && strncmp(base, "~/", 2) == 0;

        if (base && (size_t)snprintf(out, size, "%s%s%s%s", tilde ? home : "", base + tilde,
                                     places[i].below, places[i].name) >= size)
            return error_set(err, ERROR_INVALID, "%s is too long", places[i].variable);
    }
    return true;
}

static const char *first_set(const char *variable, const char *older)
{
    return environment_get(variable, NULL) ? variable : older;
}

bool hub_find_cache(struct snapshot *snapshot, struct error *err)
{
    return find_place(snapshot->root, sizeof snapshot->root,
                      first_set("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub", err) &&
           (*snapshot->root ||
            error_set(err, ERROR_INVALID, "there is no folder for downloads: set HF_HOME"));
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

const char *hub_offline_variable(void)
{
    const char *variable = first_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");

    return is_true(variable) ? variable : NULL;
}

static bool take_token(struct download *download, const char *text, struct error *err)
{
    size_t length = 0;

    text += strspn(text, BLANKS);
    while (isgraph((unsigned char)text[length]))
        length++;
    if (text[length + strspn(text + length, BLANKS)])
        return error_set(err, ERROR_INVALID, "%s holds a character that no token has",
                         download->token_source);
    if (length > 0)
        download->token = memory_copy(text, length, err);
    return length == 0 || download->token;
}

bool hub_find_token(struct download *download, struct error *err)
{
    char path[PATH_MAX];
    struct buffer file = {0};

    download->token_source = first_set("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return true;
    if (!take_token(download, environment_get(download->token_source, ""), err) ||
        !find_place(path, sizeof path, "HF_TOKEN_PATH", "token", err))
        return false;
    if (download->token || access(path, F_OK) != 0)
        return true;
    download->token_source = "the file of 'hf auth login'";

    bool ok = file_read(path, 64 * KIB, &file, err) && take_token(download, file.data, err);
    buffer_release(&file);
    return ok;
}
