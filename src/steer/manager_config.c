#include "syzencoder/steer/manager_config.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/utf8.h"

#include <stdlib.h>

static const struct json_limits limits = {.depth = 64, .values = 1000000};

/* A manager takes a line that starts with # for a comment. Blanks keep an error's position true. */
static void blank_comments(char *text)
{
    while (text) {
        text += strspn(text, " \t\r\n");
        if (*text == '#')
            memset(text, ' ', strcspn(text, "\n"));
        text = strchr(text, '\n');
    }
}

static bool check(const json_t *root, struct error *err)
{
    static const char *const lists[] = {"enable_syscalls", "disable_syscalls"};
    const json_t *experimental = json_object_get(root, "experimental");

    if (!json_is_string(json_object_get(root, "target")))
        return error_set(err, ERROR_INVALID, "it has no \"target\", so it is not a manager's");
    if (experimental && !json_is_null(experimental) && !json_is_object(experimental))
        return error_set(err, ERROR_INVALID, "\"experimental\" must be an object");
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const json_t *list = json_object_get(root, lists[i]);
        size_t names = 0;

        while (json_is_string(json_array_get(list, names)))
            names++;
        if (list && !json_is_null(list) && (!json_is_array(list) || names < json_array_size(list)))
            return error_set(err, ERROR_INVALID, "\"%s\" must be a list of names", lists[i]);
    }
    return true;
}

bool manager_config_read(struct manager_config *config, const char *path, struct error *err)
{
    struct buffer text = {0};
    struct stat status;
    bool ok = file_read(path, 16 * MIB, &text, err);

    buffer_puts(&text, "");
    ok = ok && buffer_check(&text, err);
    if (ok) {
        blank_comments(text.data + utf8_mark_size(text.data, text.size));
        config->is_private = stat(path, &status) != 0 || !(status.st_mode & S_IROTH);
        config->root = json_parse(text.data, text.size, &limits, 0, err);
        ok = (config->root && check(config->root, err)) || error_prefix(err, "%s", path);
    }
    buffer_release(&text);
    return ok;
}

void manager_config_release(struct manager_config *config)
{
    json_decref(config->root);
}

/* A pattern is a call, a call with all its variants, or a prefix and a star. */
static bool lists(const json_t *patterns, const char *call)
{
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        const char *pattern = json_string_value(json_array_get(patterns, i));
        size_t size = strcspn(pattern, "*");

        if (strncmp(call, pattern, size) == 0 &&
            (pattern[size] || !call[size] || call[size] == '$'))
            return true;
    }
    return false;
}

bool manager_config_disables(const struct manager_config *config, const char *call)
{
    return lists(json_object_get(config->root, "disable_syscalls"), call);
}

static bool enable_seeds(const struct manager_config *config, struct enabled_calls *seeds,
                         struct error *err)
{
    json_t *enabled = json_object_get(config->root, "enable_syscalls");
    size_t before = json_array_size(enabled);

    if (before == 0 && !config->narrows)
        return true;
    if (!enabled_calls_complete(seeds, err))
        return false;
    for (uint32_t i = 0; i < seeds->list.index.count; i++) {
        const char *call = strings_get(&seeds->list, i, NULL);

        if (!lists(enabled, call) && json_array_append_new(enabled, json_string(call)) != 0)
            return error_no_memory(err);
    }
    if (config->narrows)
        log_info("enable_syscalls is narrowed to %zu calls and patterns", json_array_size(enabled));
    else if (json_array_size(enabled) > before)
        log_info("enable_syscalls gains %zu calls that the seeds need",
                 json_array_size(enabled) - before);
    return true;
}

static bool set(json_t *object, const char *key, json_t *value, struct error *err)
{
    return json_object_set_new(object, key, value) == 0 || error_no_memory(err);
}

bool manager_config_focus(struct manager_config *config, const char *folder, json_t *areas,
                          struct enabled_calls *seeds, struct error *err)
{
    json_t *root = config->root;
    char workdir[PATH_MAX];

    if (!realpath(folder, workdir))
        return error_from_errno(err, "cannot open %s", folder);
    /* A manager refuses this older setting beside areas, and focuses on nothing without coverage.
     */
    json_object_del(root, "cover_filter");
    json_object_del(root, "cover");
    return (json_is_object(json_object_get(root, "experimental")) ||
            set(root, "experimental", json_object(), err)) &&
           set(json_object_get(root, "experimental"), "focus_areas", json_incref(areas), err) &&
           set(root, "workdir", json_lossy_string(workdir, strlen(workdir)), err) &&
           (!config->narrows || set(root, "enable_syscalls", json_array(), err)) &&
           enable_seeds(config, seeds, err);
}

bool manager_config_save(const json_t *root, const char *path, bool is_private, struct error *err)
{
    struct staged_file staged = {.fd = -1};
    struct buffer text = {0};
    bool ok =
        json_write_with(&text, root, JSON_INDENT(4), err) && file_stage(&staged, path, "", 0, err);

    buffer_puts(&text, "\n");
    ok = ok && buffer_check(&text, err) &&
         (!is_private || fchmod(staged.fd, 0600) == 0 ||
          error_from_errno(err, "cannot protect %s", path)) &&
         file_write(staged.fd, path, text.data, text.size, err) && file_publish(&staged, path, err);
    file_unstage(&staged);
    buffer_release(&text);
    return ok;
}
