/* Any configuration file gives either settings within their bounds or an error with a line. */
#include "syzencoder/base/file.h"
#include "syzencoder/base/options.h"

#include <assert.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct settings {
    char *model;
    size_t cache_mb;
    double rate;
    int precision;
    bool open;
} settings;

static const char *const precisions[] = {"f32", "int8", NULL};

static const struct option_spec specs[] = {
    {"model", OPTION_TEXT, offsetof(struct settings, model), .fallback = "mini"},
    {"cache-mb", OPTION_COUNT, offsetof(struct settings, cache_mb), .maximum = 4096},
    {"rate", OPTION_REAL, offsetof(struct settings, rate), .maximum = 1},
    {"precision", OPTION_CHOICE, offsetof(struct settings, precision), .choices = precisions},
    {"open", OPTION_SWITCH, .offset = offsetof(struct settings, open)},
    {0},
};

static const struct option_group groups[] = {{NULL, specs, &settings}, {0}};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("config", 0);
    char path[32];
    char *argv[] = {path, NULL};
    struct error err;

    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    bool written = file_write(fd, path, data, size, &err);
    assert(written);
    if (options_parse_with_file(groups, path, 1, argv, &err)) {
        assert(settings.cache_mb <= 4096 && settings.rate >= 0 && settings.rate <= 1);
        assert(!settings.model || (*settings.model && !strpbrk(settings.model, "\r\n")));
    } else {
        assert(strstr(err.message, path) == err.message);
    }
    options_release(groups);
    close(fd);
    return 0;
}
