#include "syzencoder/search/cluster.h"
#include "listing.h"
#include "results.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/formats/corpus.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* docs/figures.md says what this costs in coverage. */
#define DEFAULT_THRESHOLD "0.9"

static struct settings {
    double threshold;
    char *keep;
    size_t top;
    enum listing_format format;
} settings;

static const struct option_spec specs[] = {
    {"threshold", OPTION_REAL, offsetof(struct settings, threshold), "T",
     .help = "Require this similarity to a representative. The default is " DEFAULT_THRESHOLD
             " for scout, and 1 for other models.",
     .minimum = -1, .maximum = 1, .flag_only = true, .optional = true},
    {"keep", OPTION_TEXT, offsetof(struct settings, keep), "OUT.db",
     .help = "Write the representatives as a corpus.db.", .flag_only = true},
    {"format", OPTION_CHOICE, offsetof(struct settings, format), "FORMAT", "auto",
     "Choose the output. auto is text on a terminal.", .choices = listing_format_names,
     .flag_only = true},
    {"top", OPTION_COUNT, offsetof(struct settings, top), "N", "10",
     "Show the N largest clusters in the text.", .minimum = 1, .letter = 'k', .flag_only = true},
    {0},
};

static bool write_corpus(const struct session *session, const struct clustering *clustering,
                         struct error *err)
{
    struct corpus_writer writer = {0};
    struct buffer seed = {0};
    struct traits traits;
    size_t unfit = 0;
    char *checked = NULL;
    bool ok = session_may_replace(session, settings.keep, err);

    for (size_t i = 0; ok && i < clustering->programs.count; i++) {
        const struct entry *entry = clustering->programs.list[i];

        /* The file that saved vectors were made from is an input too. */
        if (entry->store && (!checked || strcmp(checked, entry->origin.source) != 0)) {
            checked = (char *)entry->origin.source;
            ok = session_check_inputs(settings.keep, (struct operands){&checked, .count = 1}, err);
        }
        unfit += entry->key.traits.unfit;
        buffer_truncate(&seed, 0);
        if (ok && clustering->members[i].representative == i && !entry->key.traits.unfit)
            ok = traits_find(&traits, &seed, entry->text, entry->text_size, err) &&
                 corpus_add(&writer, &seed, entry->user_version, err);
    }
    ok = ok && corpus_save(&writer, settings.keep, unfit, err);
    if (ok)
        log_info("kept %zu of %zu programs in %s", writer.keys.count, clustering->programs.count,
                 settings.keep);
    buffer_release(&seed);
    corpus_release(&writer);
    return ok || error_prefix(err, "--keep");
}

static bool write_lines(struct buffer *out, const struct clustering *clustering, struct error *err)
{
    for (size_t i = 0; i < clustering->programs.count; i++) {
        const struct entry *entry = clustering->programs.list[i];
        size_t leader = clustering->members[i].representative;
        struct origin representative = clustering->programs.list[leader]->origin;

        representative.title = NULL;
        buffer_puts(out, "{");
        origin_write(out, "id", "", &entry->origin);
        buffer_printf(out, ",\"cluster\":%zu,", clustering->members[leader].cluster);
        origin_write(out, "representative", "representative_", &representative);
        buffer_puts(out, ",\"similarity\":");
        json_write(out, json_real(clustering->members[i].similarity));
        buffer_puts(out, entry->truncated ? ",\"truncated\":true}\n" : "}\n");
        if (!results_print_some(out, err))
            return false;
    }
    return true;
}

/* Text that is no longer there is an error only if it is `needed`. */
static bool recall(const struct clustering *clustering, const struct entries *entries,
                   struct entry_wants wants, bool needed, struct error *err)
{
    if (entries_recall(entries, wants, clustering->stop, err))
        return true;
    if (needed || err->kind != ERROR_NOT_FOUND)
        return false;
    log_warning("%s%s", wants.traits ? "kinds or coverage are not known: " : "", err->message);
    return true;
}

static bool write_text(struct buffer *out, const struct clustering *clustering, struct error *err)
{
    const struct cluster *clusters = clustering->clusters;
    size_t count = clustering->programs.count, repeats = count - clustering->cluster_count;
    size_t most = min_size(settings.top, clustering->cluster_count);
    struct entries shown = {.list = memory_new(most, sizeof(struct entry *), err)};

    for (; shown.list && shown.count < most && clusters[shown.count].size > 1; shown.count++)
        shown.list[shown.count] = clustering->programs.list[clusters[shown.count].representative];

    bool ok =
        shown.list && recall(clustering, &shown, (struct entry_wants){.text = true}, false, err);
    buffer_printf(out,
                  "programs: %zu, clusters: %zu, near-duplicates at %g or more: %zu (%.1f%%)\n",
                  count, clustering->cluster_count, clustering->threshold, repeats,
                  100 * (double)repeats / (double)count);
    for (size_t i = 0; ok && i < shown.count; i++) {
        buffer_printf(out, "\ncluster %zu: %zu programs, at %.3f or more from ", i + 1,
                      clusters[i].size, floor(clusters[i].least_similarity * 1e3) / 1e3);
        ok = listing_write(out, shown.list[i], true, err);
    }
    free(shown.list);
    return ok;
}

/* The database may be a manager's only copy, so a slip must not replace it. */
static bool check_keep(const struct vector_source *source, struct error *err)
{
    struct operands inputs = {source->paths, .count = source->path_count};
    struct staged_file trial = {.fd = -1};
    struct stat status;

    if (stat(settings.keep, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, ERROR_INVALID, "%s must be a regular file", settings.keep);

    bool ok = session_check_inputs(settings.keep, inputs, err) &&
              results_may_replace(settings.keep, err) &&
              file_stage(&trial, settings.keep, "", 0, err);
    file_unstage(&trial);
    return ok;
}

static double choose_threshold(const struct vector_source *source)
{
    if (!isnan(settings.threshold))
        return settings.threshold;
    if (vector_source_is_by_call(source))
        return strtod(DEFAULT_THRESHOLD, NULL);
    log_info("the usual --threshold of " DEFAULT_THRESHOLD " suits scout alone, so 1 is used");
    return 1;
}

static bool find_clusters(struct vector_source *source, struct span queries, struct span inputs,
                          struct backend *backend, struct error *err)
{
    struct clustering clustering = {backend, .stop = source->session->interrupted};
    struct hash_index points = {0};
    struct buffer out = {0};
    bool as_text = listing_is_wanted(settings.format), keeps = settings.keep != NULL;
    struct entry_wants wants = {true, true, keeps || as_text, &points};
    bool ok =
        (!keeps || check_keep(source, err)) &&
        vector_source_read(source, inputs, wants, clustering_add, &clustering, err) &&
        (source->count > 0 || error_set(err, ERROR_INVALID, "there is no program to cluster"));

    (void)queries;
    wants.text = keeps;
    if (ok)
        clustering.threshold = choose_threshold(source);
    ok = ok && recall(&clustering, &clustering.programs, wants, keeps, err) &&
         clustering_finish(&clustering, err) &&
         (as_text ? write_text : write_lines)(&out, &clustering, err) && results_print(&out, err) &&
         (!keeps || write_corpus(source->session, &clustering, err));
    clustering_release(&clustering);
    hash_index_release(&points);
    buffer_release(&out);
    return ok;
}

static enum outcome cluster(struct operands operands, struct error *err)
{
    const char *output = session_output_path(), *keep = settings.keep;
    const char *ending = keep ? strrchr(keep, '.') : NULL;

    if (corpus_is_path(output) || (output && keep && strcmp(output, keep) == 0) ||
        (ending && strncmp(ending, ".json", strlen(".json")) == 0)) {
        error_set(err, ERROR_INVALID, "-o is for the list of clusters, and --keep for a corpus.db");
        return OUTCOME_MISUSED;
    }
    return results_check_name(keep, ".db", err) ? session_compare(find_clusters, operands, 0, err)
                                                : OUTCOME_MISUSED;
}

const struct command cluster_command = {
    .name = "cluster",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Group near-duplicates, and keep one of each group",
    .details = "A program joins a shorter one that is near it and has the same call names, union\n"
               "tags, images and names of devices. Coverage that the input lists is never lost.\n"
               "On a terminal, prints the largest clusters. Elsewhere, prints a JSON line for\n"
               "each program. What 'syzencoder embed' saved may be an INPUT too.\n"
               "\n" SESSION_INPUT_HELP,
    .options = {{"Flags", specs, &settings},
                {"Embedding", session_overflow_options, &session_settings},
                SESSION_GROUPS},
    .run = cluster,
};
