#include "listing.h"
#include "results.h"
#include "syzencoder/search/nearest.h"

static struct settings {
    size_t top;
    double threshold;
    bool exclude_self;
    bool show;
    enum listing_format format;
} settings;

static const struct option_spec specs[] = {
    {"top", OPTION_COUNT, offsetof(struct settings, top), "N", "10",
     "List N programs for each query.", .minimum = 1, .maximum = 100000, .letter = 'k',
     .flag_only = true},
    {"threshold", OPTION_REAL, offsetof(struct settings, threshold), "T", "-1",
     "List only programs with at least this similarity.", .minimum = -1, .maximum = 1,
     .flag_only = true},
    {"exclude-self", OPTION_SWITCH, offsetof(struct settings, exclude_self),
     .help = "Leave out the query itself, but not its copies.", .flag_only = true},
    {"show", OPTION_SWITCH, offsetof(struct settings, show), .help = "Print the programs too.",
     .flag_only = true},
    {"format", OPTION_CHOICE, offsetof(struct settings, format), "FORMAT", "auto",
     "Choose the output. auto is text for --show on a terminal.", .choices = listing_format_names,
     .flag_only = true},
    {0},
};

static bool write_program(struct buffer *out, const char *name, const char *prefix,
                          const struct entry *entry, struct error *err)
{
    struct buffer calls = {0};
    bool ok = !entry->text || entry_write_calls(&calls, entry, err);

    origin_write(out, name, prefix, &entry->origin);
    if (entry->truncated)
        buffer_printf(out, ",\"%struncated\":true", prefix);
    if (entry->text) {
        buffer_printf(out, ",\"%sprogram\":", prefix);
        json_write_string(out, calls.data, calls.size);
    }
    buffer_release(&calls);
    return ok && buffer_check(out, err);
}

static bool write_lines(struct buffer *out, const struct entry *query,
                        const struct neighbours *found, struct error *err)
{
    struct buffer start = {0};
    bool ok = write_program(&start, "query", "query_", query, err);

    for (size_t k = 0; ok && k < found->count; k++) {
        buffer_printf(out, "{%s,\"rank\":%zu,", start.data, k + 1);
        ok = write_program(out, "id", "", found->list[k].entry, err);
        buffer_puts(out, ",\"similarity\":");
        json_write(out, json_real(found->list[k].similarity));
        buffer_puts(out, "}\n");
    }
    buffer_release(&start);
    return ok;
}

static bool write_text(struct buffer *out, const struct entry *query,
                       const struct neighbours *found, struct error *err)
{
    buffer_puts(out, "query: ");

    bool ok = listing_write(out, query, false, err);
    for (size_t k = 0; ok && k < found->count; k++) {
        buffer_printf(out, "%zu. %.4f  ", k + 1, found->list[k].similarity);
        ok = listing_write(out, found->list[k].entry, false, err);
    }
    buffer_puts(out, found->count > 0 ? "\n" : "no program is near it\n\n");
    return ok;
}

static bool print_neighbours(const struct nearest *nearest, struct error *err)
{
    bool as_text =
        (settings.show || settings.format == LISTING_TEXT) && listing_is_wanted(settings.format);
    struct buffer out = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < nearest->queries.count; i++) {
        ok = (as_text ? write_text : write_lines)(&out, nearest->queries.list[i],
                                                  &nearest->found[i], err) &&
             results_print_some(&out, err);
    }
    ok = ok && results_print(&out, err);
    buffer_release(&out);
    return ok;
}

/* Text that is no longer there fails the run, but only once the neighbours are printed. */
static bool show_neighbours(const struct nearest *nearest, const atomic_bool *stop,
                            struct error *err)
{
    const struct entries *lists[] = {&nearest->queries, &nearest->held};
    struct error missing = {.kind = ERROR_NONE};

    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        if (entries_recall(lists[i], (struct entry_wants){.text = true}, stop, err))
            continue;
        if (err->kind != ERROR_NOT_FOUND)
            return false;
        missing = *err;
    }
    return print_neighbours(nearest, err) &&
           (missing.kind == ERROR_NONE ||
            error_set(err, missing.kind, "--show: %s", missing.message));
}

static bool find_nearest(struct vector_source *source, struct span queries, struct span inputs,
                         struct backend *backend, struct error *err)
{
    struct nearest nearest = {backend, settings.top, settings.threshold,
                              .exclude_self = settings.exclude_self};
    struct entry_wants wants = {.text = settings.show};
    bool ok = vector_source_read(source, queries, wants, nearest_add_query, &nearest, err) &&
              (nearest.queries.count > 0 ||
               error_set(err, ERROR_INVALID, "the query holds no program")) &&
              vector_source_read(source, inputs, wants, nearest_offer, &nearest, err) &&
              nearest_finish(&nearest, err) &&
              (settings.show ? show_neighbours(&nearest, source->session->interrupted, err)
                             : print_neighbours(&nearest, err));

    nearest_release(&nearest);
    return ok;
}

static enum outcome similar(struct operands operands, struct error *err)
{
    return session_compare(find_nearest, operands, 1, err);
}

const struct command similar_command = {
    .name = "similar",
    .operands = "QUERY INPUT...",
    .fewest_operands = 2,
    .most_operands = SIZE_MAX,
    .summary = "Find the programs that are nearest to one",
    .details = "For each program in QUERY, prints JSON lines of the nearest programs by the\n"
               "cosine of their embeddings. What 'syzencoder embed' saved with the same model\n"
               "and flags may be the QUERY or an INPUT too, and is not computed again.\n"
               "\n" SESSION_INPUT_HELP,
    .options = {{"Flags", specs, &settings},
                {"Embedding", session_overflow_options, &session_settings},
                SESSION_GROUPS},
    .run = similar,
};
