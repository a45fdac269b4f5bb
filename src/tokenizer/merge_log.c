#include "merge_log.h"

#include "fields.h"

#include "syzencoder/base/json.h"

#include <string.h>

#define FORMAT_VERSION 1

static json_t *describe_flags(const struct trainer_settings *settings)
{
    return json_sprintf("--vocabulary %zu --min-frequency %zu --split %s", settings->vocabulary,
                        settings->min_frequency, trainer_split_names[settings->split]);
}

bool merge_log_write(struct buffer *out, struct merge_log_origin origin,
                     const struct lexicon *lexicon, struct error *err)
{
    json_t *merges = json_array();

    for (size_t id = LEXICON_FIRST_MERGED; id < lexicon_count(lexicon); id++) {
        struct pair pair = lexicon->parts[id];

        json_append(&merges, json_pack("[i, i]", (int)pair.left, (int)pair.right));
    }
    json_write(out, json_pack("{s:i, s:o, s:s, s:o}", "version", FORMAT_VERSION, "flags",
                              describe_flags(&origin.settings), "inputs", origin.inputs, "merges",
                              merges));
    buffer_puts(out, "\n");
    return buffer_check(out, err);
}

static bool check_version(json_t *log, struct error *err)
{
    json_int_t version;

    return fields_unpack(log, err, "{s:I}", "version", &version) &&
           (version == FORMAT_VERSION ||
            error_set(err, ERROR_INVALID, "its format is version %lld, and this release reads %d",
                      (long long)version, FORMAT_VERSION));
}

static bool check_flags(const char *flags, const struct trainer_settings *settings,
                        struct error *err)
{
    json_t *ours = describe_flags(settings);

    if (!ours)
        return error_no_memory(err);

    bool same = strcmp(flags, json_string_value(ours)) == 0;
    json_decref(ours);
    return same ||
           error_set(err, ERROR_INVALID, "it is from a run with other flags (%.100s)", flags);
}

static bool check_origin(json_t *log, struct merge_log_origin origin, struct error *err)
{
    const char *flags, *inputs;

    return fields_unpack(log, err, "{s:s, s:s}", "flags", &flags, "inputs", &inputs) &&
           check_flags(flags, &origin.settings, err) &&
           (strcmp(inputs, origin.inputs) == 0 ||
            error_set(err, ERROR_INVALID, "it is from a run with other inputs"));
}

static bool read_merges(struct lexicon *lexicon, json_t *merges, struct error *err)
{
    if (!json_is_array(merges))
        return error_set(err, ERROR_INVALID, "it has no list of merges");
    for (size_t i = 0; i < json_array_size(merges); i++) {
        int left, right;

        if (!fields_unpack(json_array_get(merges, i), err, "[i, i!]", &left, &right) ||
            !lexicon_merge(lexicon, (struct pair){left, right}, err))
            return error_prefix(err, "merge %zu", i);
    }
    return true;
}

bool merge_log_read(struct lexicon *lexicon, struct merge_log_origin origin, const char *text,
                    size_t size, struct error *err)
{
    json_t *log = json_parse(text, size, &(struct json_limits){8, SIZE_MAX}, 0, err);
    bool ok = log && check_version(log, err) && check_origin(log, origin, err) &&
              read_merges(lexicon, json_object_get(log, "merges"), err);

    json_decref(log);
    return ok;
}
