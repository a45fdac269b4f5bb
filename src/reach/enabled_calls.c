#include "syzencoder/reach/enabled_calls.h"

#include "syzencoder/syz/program.h"

/* data/resources.txt explains its rows. */
static const char resources[] = {
#include "src/reach/resources.txt.inc"
    0};

bool enabled_calls_is_positive(struct enabled_calls *calls, const struct reach_model *model,
                               const json_t *record, const struct raw_coverage *coverage)
{
    struct labeller *labeller = &calls->labeller;
    const struct targets *targets = &labeller->targets;
    size_t last = model->waypoints - 1;
    struct error err;
    bool ok = true;

    if (model->waypoints == 0)
        return false;
    labeller->waypoints = model->waypoints;
    for (size_t i = targets->list.count; ok && i <= last && model->targets[i]; i++)
        ok = targets_add(&labeller->targets, model->targets[i], &err);
    if (ok && labeller_read(labeller, record, coverage, coverage ? coverage->call_count : 0, &err))
        return labeller->depth == model->waypoints;
    if (err.kind == ERROR_MEMORY)
        calls->failure = err;
    /* Coverage may not say which namesake it has. To count it only keeps more programs whole. */
    return ok && targets->list.count > 0 && !raw_coverage_is_null(coverage) &&
           function_set_has(coverage_of_program(&targets->coverage), targets->ids[last]);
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
    bool ok = calls->failure.kind == ERROR_NONE;

    if (!ok)
        *err = calls->failure;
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
    labeller_release(&calls->labeller);
    strings_release(&calls->list);
    strings_release(&calls->seen);
    strings_release(&calls->of_positives);
}
