#include "daemon.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/utf8.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_KEY_FILE_SIZE 4096

static char *key_in(const struct buffer *text, const char *path, struct error *err)
{
    const char *start = text->data + utf8_mark_size(text->data, text->size);
    const char *end = text->data + text->size;

    while (start < end && isspace((unsigned char)*start))
        start++;
    while (end > start && isspace((unsigned char)end[-1]))
        end--;

    bool valid = start < end;
    for (const char *c = start; c < end; c++)
        valid &= *c > ' ' && *c <= '~';
    if (valid)
        return memory_copy(start, (size_t)(end - start), err);
    error_set(err, ERROR_INVALID, "%s must hold one key, of printable ASCII with no blanks", path);
    return NULL;
}

static bool read_file(char **key, const char *path, struct error *err)
{
    struct buffer text = {0};

    if (file_read(path, MAX_KEY_FILE_SIZE, &text, err))
        *key = key_in(&text, path, err);
    buffer_release(&text);
    return *key != NULL;
}

static bool read_key(char **key, const char *file, const char *credential, struct error *err)
{
    const char *credentials = environment_get("CREDENTIALS_DIRECTORY", NULL);

    if (file)
        return read_file(key, file, err);
    if (!credentials)
        return true;

    char *path = memory_format(err, "%s/%s", credentials, credential);
    bool ok = path && (access(path, F_OK) != 0 || read_file(key, path, err));
    free(path);
    return ok;
}

bool keys_read(struct keys *keys, const struct settings *settings, struct error *err)
{
    return read_key(&keys->api, settings->api_key_file, "api-key", err) &&
           read_key(&keys->admin, settings->admin_key_file, "admin-key", err);
}

void keys_release(struct keys *keys)
{
    free(keys->api);
    free(keys->admin);
}
