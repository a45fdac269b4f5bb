#include "syzencoder/reach/enabled_calls.h"

#include "syzencoder/reach/labels.h"
#include "syzencoder/syz/program.h"

/* data/resources.txt explains its rows. */
static const char resources[] = {
#include "src/reach/resources.txt.inc"
    0};

/* A namesake in another file counts too, which only keeps more programs whole. */
bool enabled_calls_is_positive(const struct reach_model *model, const json_t *record,
                               const struct raw_coverage *coverage)
{
    const char *target = model->waypoints > 0 ? model->targets[model->waypoints - 1] : NULL;
    char label[LABEL_SIZE];
    struct error ignored;
    size_t depth;

    if (!target || !coverage)
        return model->waypoints > 0 && record && label_read_name(label, record, false, &ignored) &&
               depth_parse(label, model->waypoints, &depth) && depth == model->waypoints;

    struct span wanted = function_name_parse(target, strlen(target)).function;
    for (size_t i = 0; i < coverage->count; i++) {
        const char *text = coverage->text.data + coverage->mentions[i].name.start;
        struct span name =
            function_name_parse(text, span_length(coverage->mentions[i].name)).function;

        if (!coverage->mentions[i].was_missed && span_length(name) == span_length(wanted) &&
            memcmp(text + name.start, target + wanted.start, span_length(name)) == 0)
            return true;
    }
    return false;
}

bool enabled_calls_see(struct enabled_calls *calls, const char *program, size_t size,
                       bool is_positive, struct error *err)
{
    struct program parsed = {0};
    bool ok = program_parse(&parsed, program, size, false, err);
    uint32_t unused;

    for (size_t i = 0; ok && i < parsed.line_count; i++) {
        const char *name = parsed.text.data + parsed.lines[i].name.start;
        size_t length = span_length(parsed.lines[i].name);

        ok = length == 0 ||
             (strings_add(&calls->seen, name, length, &unused, err) &&
              (!is_positive || strings_add(&calls->of_positives, name, length, &unused, err)));
    }
    program_release(&parsed);
    return ok;
}

static bool has_match(const struct strings *names, const char *pattern, size_t length)
{
    if (pattern[length - 1] != '*')
        return strings_find(names, pattern, length) != HASH_ABSENT;
    for (uint32_t i = 0; i < names->index.count; i++) {
        if (strncmp(strings_get(names, i, NULL), pattern, length - 1) == 0)
            return true;
    }
    return false;
}

/* The first of some words that matches one of the names, or NULL. Each word follows a blank. */
static const char *first_match(const struct strings *names, const char *words)
{
    for (size_t length; *words == ' ' && (length = strcspn(++words, " <\n")) > 0; words += length) {
        if (has_match(names, words, length))
            return words;
    }
    return NULL;
}

bool enabled_calls_complete(struct enabled_calls *calls, struct error *err)
{
    uint32_t unused;
    bool ok = true;

    for (uint32_t i = 0; ok && i < calls->of_positives.index.count; i++) {
        const char *name = strings_get(&calls->of_positives, i, NULL);

        ok = strings_add(&calls->list, name, strlen(name), &unused, err);
    }
    for (const char *row = resources; ok && *row; row = strchr(row, '\n') + 1) {
        const char *makers = strchr(row, ' ');

        if (*row == '#' || !first_match(&calls->list, strchr(row, '<') + 1) ||
            first_match(&calls->list, makers))
            continue;

        const char *seen = first_match(&calls->seen, makers), *maker = seen ? seen : makers + 1;
        ok = strings_add(&calls->list, maker, strcspn(maker, " "), &unused, err);
    }
    return ok;
}

void enabled_calls_release(struct enabled_calls *calls)
{
    strings_release(&calls->list);
    strings_release(&calls->seen);
    strings_release(&calls->of_positives);
}
