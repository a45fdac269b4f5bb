#include "syzencoder/search/cluster.h"
#include "listing.h"
#include "results.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/formats/corpus.h"
#include "vectors.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* docs/search.md says how this was chosen. */
#define DEFAULT_THRESHOLD "0.9"

static struct settings {
    double threshold;
    char *keep;
    size_t top;
    enum listing_format format;
} settings;

static const struct option_spec specs[] = {
    {"threshold", OPTION_REAL, offsetof(struct settings, threshold), "T",
     .help =
         "The least cosine between a program and its representative. Without it, " DEFAULT_THRESHOLD
         ", which suits scout.",
     .minimum = -1, .maximum = 1, .flag_only = true, .optional = true},
    {"keep", OPTION_TEXT, offsetof(struct settings, keep), "OUT.db",
     .help = "Write the representatives as a corpus.db. One that exists needs --overwrite.",
     .flag_only = true},
    {"format", OPTION_CHOICE, offsetof(struct settings, format), "FORMAT", "auto",
     "auto is text on a terminal, and json elsewhere.", .choices = listing_format_names,
     .flag_only = true},
    {"top", OPTION_COUNT, offsetof(struct settings, top), "N", "10",
     "How many of the largest clusters the text shows.", .minimum = 1, .letter = 'k',
     .flag_only = true},
    {0},
};

struct group {
    size_t representative;
    size_t size;
    double least_similarity;
};

struct triage {
    struct entries programs;
    struct matrix vectors;
    struct cluster_member *members; /* [programs.count] */
    struct group *groups;           /* the largest first */
    size_t group_count;
    size_t *numbers; /* [programs.count]: for a representative, its group's place, from 1 */
};

static bool add_program(void *data, struct entry *entry, const float *vector, size_t width,
                        struct error *err)
{
    struct triage *triage = data;

    return entries_take(&triage->programs, entry, err) &&
           matrix_add(&triage->vectors, vector, width, err);
}

/* Where no length in bytes was saved, the count of tokens stands in, after all that have one. */
static bool describe_member(struct cluster_member *member, const struct entry *entry,
                            struct error *err)
{
    *member = (struct cluster_member){.length = entry->key.length, .twins = entry->key.twins};
    if (member->twins)
        return true;

    json_t *summary = entry_describe(entry, err);
    member->length =
        (1ULL << 32) + (uint32_t)json_integer_value(json_object_get(summary, "token_count"));
    json_decref(summary);
    return summary != NULL;
}

static bool describe_members(struct triage *triage, struct error *err)
{
    const char *lacking = NULL;

    triage->members = memory_new(triage->programs.count, sizeof *triage->members, err);
    for (size_t i = 0; triage->members && i < triage->programs.count; i++) {
        const struct entry *entry = triage->programs.list[i];

        if (!describe_member(&triage->members[i], entry, err))
            return false;
        if (!entry->key.twins && !lacking)
            lacking = entry->store;
    }
    if (lacking)
        log_warning("%s does not record which programs differ only in addresses or resource "
                    "numbers, so their vectors alone decide; embed -o OUT --update records it",
                    lacking);
    return triage->members != NULL;
}

static int largest_first(const void *left, const void *right)
{
    const struct group *a = left, *b = right;

    if (a->size != b->size)
        return a->size > b->size ? -1 : 1;
    return (a->representative > b->representative) - (a->representative < b->representative);
}

static bool rank_groups(struct triage *triage, struct error *err)
{
    size_t count = triage->programs.count;
    struct group *groups = triage->groups = memory_new(count, sizeof *groups, err);

    triage->numbers = memory_new(count, sizeof *triage->numbers, err);
    if (!groups || !triage->numbers)
        return false;
    for (const struct cluster_member *member = triage->members; member < triage->members + count;
         member++) {
        struct group *group = &groups[member->representative];

        group->representative = member->representative;
        group->least_similarity =
            fmin(member->similarity, group->size ? group->least_similarity : 1);
        triage->group_count += group->size++ == 0;
    }
    qsort(groups, count, sizeof *groups, largest_first);
    for (size_t i = 0; i < triage->group_count; i++)
        triage->numbers[groups[i].representative] = i + 1;
    return true;
}

static struct entry *representative_of(const struct triage *triage, size_t group)
{
    return triage->programs.list[triage->groups[group].representative];
}

static bool recall_representatives(const struct vectors_run *run, const struct triage *triage,
                                   size_t count, struct error *err)
{
    struct entries borrowed = {memory_new(count, sizeof(struct entry *), err), .count = count};

    for (size_t i = 0; borrowed.list && i < count; i++)
        borrowed.list[i] = representative_of(triage, i);

    bool ok = borrowed.list && entries_recall(&borrowed, run->interrupted, err);
    free(borrowed.list);
    return ok;
}

static bool write_corpus(const struct vectors_run *run, const struct triage *triage,
                         struct error *err)
{
    struct buffer file = {0};
    bool ok = recall_representatives(run, triage, triage->group_count, err);

    for (size_t i = 0; ok && i < triage->programs.count; i++) {
        const char *calls = triage->programs.list[i]->calls;

        /* --raw accepts text without a call. */
        if (triage->numbers[i] > 0 && *calls)
            ok = corpus_add(&file, calls, strlen(calls), err);
    }
    ok = ok && corpus_save(&file, settings.keep, err);
    if (ok)
        log_info("kept %zu of %zu programs in %s", triage->group_count, triage->programs.count,
                 settings.keep);
    buffer_release(&file);
    return ok || error_prefix(err, "--keep");
}

static bool write_line(struct buffer *out, const struct triage *triage, size_t index,
                       struct error *err)
{
    const struct cluster_member *member = &triage->members[index];
    const struct entry *entry = triage->programs.list[index];
    json_t *own = entry_describe(entry, err);
    json_t *leader = member->representative == index || !own
                         ? json_incref(own)
                         : entry_describe(triage->programs.list[member->representative], err);

    if (leader) {
        json_write(out,
                   json_pack("{sO sO sO* sI sO sO sf sO*}", "id", json_object_get(own, "id"),
                             "source", json_object_get(own, "source"), "title",
                             json_object_get(own, "title"), "cluster",
                             (json_int_t)triage->numbers[member->representative], "representative",
                             json_object_get(leader, "id"), "representative_source",
                             json_object_get(leader, "source"), "similarity", member->similarity,
                             "truncated", entry_is_truncated(entry) ? json_true() : NULL));
        buffer_puts(out, "\n");
    }
    json_decref(own);
    json_decref(leader);
    return leader != NULL;
}

static bool print_lines(const struct triage *triage, struct error *err)
{
    struct results_printer printer = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < triage->programs.count; i++)
        ok = write_line(&printer.text, triage, i, err) && results_print_some(&printer, err);
    return results_print_rest(&printer, ok, err);
}

static bool print_text(const struct vectors_run *run, const struct triage *triage,
                       struct error *err)
{
    size_t count = triage->programs.count, repeats = count - triage->group_count, shown = 0;
    struct results_printer printer = {0};

    while (shown < min_size(settings.top, triage->group_count) && triage->groups[shown].size > 1)
        shown++;

    bool ok = recall_representatives(run, triage, shown, err);
    if (!ok && err->kind == ERROR_NOT_FOUND) {
        log_warning("%s", err->message);
        ok = true;
    }
    buffer_printf(&printer.text,
                  "programs: %zu, clusters: %zu, near-duplicates at %g or more: %zu (%.1f%%)\n",
                  count, triage->group_count, settings.threshold, repeats,
                  100 * (double)repeats / (double)count);
    for (size_t i = 0; ok && i < shown; i++) {
        buffer_printf(&printer.text, "\ncluster %zu: %zu programs, at %.3f or more from ", i + 1,
                      triage->groups[i].size,
                      floor(triage->groups[i].least_similarity * 1e3) / 1e3);
        ok = listing_write(&printer.text, representative_of(triage, i), true, err);
    }
    return results_print_rest(&printer, ok, err);
}

static bool is_among(const struct file_list *files, const struct stat *wanted)
{
    for (size_t i = 0; i < files->count; i++) {
        struct stat status;

        if (stat(files->paths[i], &status) == 0 && status.st_dev == wanted->st_dev &&
            status.st_ino == wanted->st_ino)
            return true;
    }
    return false;
}

/* The database may be a manager's only copy, so a slip must not replace it. */
static bool check_keep(const struct vectors_run *run, struct error *err)
{
    struct staged_file trial;
    struct stat status;

    if (!settings.keep)
        return true;
    if (stat(settings.keep, &status) == 0) {
        if (!S_ISREG(status.st_mode))
            return error_set(err, ERROR_INVALID, "%s must be a regular file", settings.keep);
        if (is_among(&run->inputs, &status))
            return error_set(err, ERROR_INVALID, "%s is both an input and the output",
                             settings.keep);
        if (status.st_size > 0 && !session_settings.overwrite)
            return error_set(err, ERROR_INVALID, "%s exists; --overwrite replaces it",
                             settings.keep);
    }

    bool ok = file_stage(&trial, settings.keep, "", 0, err);
    file_unstage(&trial);
    return ok;
}

/* With part of the input unread, the new database would lack programs that the old one may have. */
static bool check_complete(const struct vectors_run *run, struct error *err)
{
    return !run->session || run->session->unread == 0 || access(settings.keep, F_OK) != 0 ||
           error_set(err, ERROR_INVALID, "%s is kept, as some input could not be read",
                     settings.keep);
}

static void use_default_threshold(const struct vectors_run *run)
{
    const char *form = json_string_value(json_object_get(run->settings, "form"));

    settings.threshold = strtod(DEFAULT_THRESHOLD, NULL);
    if (!form || strcmp(form, form_names[FORM_CALLS]) != 0)
        log_warning("the default --threshold suits scout; this model may put unrelated programs "
                    "nearer than " DEFAULT_THRESHOLD);
}

static bool assign_programs(struct vectors_run *run, struct triage *triage, struct error *err)
{
    struct vectors_consumer consumer = {add_program, triage, .wants_twins = true,
                                        .wants_calls =
                                            settings.keep || listing_is_wanted(settings.format)};

    if (isnan(settings.threshold))
        use_default_threshold(run);
    if (!vectors_read(run, &run->inputs, &consumer, err))
        return false;
    if (triage->programs.count == 0)
        return error_set(err, ERROR_INVALID, "there is no program to cluster");
    return describe_members(triage, err) &&
           cluster_assign(&(struct clustering){run->backend, &triage->vectors, triage->members,
                                               settings.threshold, run->interrupted},
                          err);
}

static bool find_clusters(struct vectors_run *run, struct error *err)
{
    struct triage triage = {0};
    bool ok = results_may_print(err) && check_keep(run, err) && assign_programs(run, &triage, err);

    matrix_release(&triage.vectors);
    ok = ok && rank_groups(&triage, err) &&
         (listing_is_wanted(settings.format) ? print_text(run, &triage, err)
                                             : print_lines(&triage, err)) &&
         (!settings.keep || (check_complete(run, err) && write_corpus(run, &triage, err)));
    entries_release(&triage.programs);
    free(triage.members);
    free(triage.groups);
    free(triage.numbers);
    return ok;
}

static enum outcome cluster(struct operands operands, struct error *err)
{
    static const struct vectors_command command = {.default_model = "scout", .work = find_clusters};
    const char *output = session_output_path();

    if (corpus_is_path(output) || (output && settings.keep && strcmp(output, settings.keep) == 0)) {
        error_set(err, ERROR_INVALID, "-o is for the list of clusters, and --keep for a corpus.db");
        return OUTCOME_MISUSED;
    }
    return vectors_run_command(&command, operands, err);
}

const struct command cluster_command = {
    .name = "cluster",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Group near-duplicates, and keep one of each group",
    .details = "The shortest program of a cluster is its representative, and all the others are\n"
               "near that one. Programs that differ only in addresses or resource numbers always\n"
               "share a cluster. On a terminal, prints the largest clusters. Elsewhere, prints a\n"
               "JSON line for each program. What 'syzencoder embed' saved may be an INPUT too.\n"
               "For this command, the default model is scout.\n"
               "\n" SESSION_INPUT_HELP,
    .options = {{"Flags", specs, &settings},
                {"Embedding", vectors_embedding_options, &session_settings},
                INPUTS_GROUP,
                SESSION_READING_GROUP,
                SESSION_OUTPUT_GROUP,
                SESSION_MODEL_GROUP,
                SESSION_COMPUTE_GROUP,
                SESSION_LIMIT_GROUP},
    .run = cluster,
};
