#include "syzencoder/base/key.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#define MAX_KEY_FILE_SIZE 4096
#define BLANKS            " \t\n\v\f\r"

static char *key_in(const struct buffer *text, const char *path, struct error *err)
{
    const char *start = text->data + utf8_mark_size(text->data, text->size);
    const char *end = start += strspn(start, BLANKS);

    while (*end > ' ' && *end <= '~')
        end++;
    if (end > start && end + strspn(end, BLANKS) == text->data + text->size)
        return memory_copy(start, (size_t)(end - start), err);
    error_set(err, ERROR_INVALID, "%s must hold one key, of printable ASCII with no blanks", path);
    return NULL;
}

char *key_read(const char *path, struct error *err)
{
    struct buffer text = {0};
    char *key = file_read(path, MAX_KEY_FILE_SIZE, &text, err) ? key_in(&text, path, err) : NULL;

    buffer_release(&text);
    return key;
}
