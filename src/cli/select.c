#include "listing.h"
#include "results.h"
#include "steering.h"
#include "syzencoder/formats/corpus.h"

static struct settings {
    bool show;
} settings;

static const struct option_spec specs[] = {
    {"show", OPTION_SWITCH, offsetof(struct settings, show),
     .help = "Print the programs too, as text on a terminal.", .flag_only = true},
    {0},
};

static bool write_text(struct buffer *out, const struct selection *selection, size_t rank,
                       const struct buffer *text, struct error *err)
{
    const struct pick *pick = &selection->picks[rank];
    struct entry shown = {selection->pool.programs[pick->program].entry->origin, .text = text->data,
                          .text_size = text->size};

    buffer_printf(out, "%zu. %.2f %s  ", rank + 1, pick->score, pick->is_known ? "known" : "guess");
    return listing_write(out, &shown, false, err);
}

static bool print_picks(const struct selection *selection, struct error *err)
{
    bool as_text = settings.show && listing_is_wanted(LISTING_AUTO), ok = true;
    struct buffer out = {0}, text = {0};

    for (size_t i = 0; ok && i < selection->pick_count; i++) {
        const struct pick *pick = &selection->picks[i];

        ok = !settings.show ||
             pool_fetch(&selection->pool, selection->pool.programs[pick->program].text, &text, err);
        if (ok && as_text)
            ok = write_text(&out, selection, i, &text, err);
        else if (ok)
            selection_write_line(&out, selection, pick, settings.show ? &text : NULL);
        ok = ok && results_print_some(&out, err);
    }
    ok = ok && results_print(&out, err);
    buffer_release(&out);
    buffer_release(&text);
    return ok;
}

static bool is_folder(const char *path)
{
    struct stat status;

    return path &&
           (path[strlen(path) - 1] == '/' || (stat(path, &status) == 0 && S_ISDIR(status.st_mode)));
}

static bool choose(struct session *session, struct operands inputs, struct error *err)
{
    const char *path = session->output;
    bool to_folder = is_folder(path), to_corpus = !to_folder && corpus_is_path(path);
    struct selection selection = {.pool = {session, .is_for_manager = to_corpus}};
    bool ok = to_folder
                  ? steering_check_output(path, inputs, err) &&
                        (session_settings.overwrite || selection_check_folder(path, err))
                  : results_check_name(path, ".db", err) && steering_may_write(path, inputs, err);

    ok = ok && steering_select(&selection, inputs, err) &&
         (!to_corpus || selection_save_corpus(&selection, path, false, err)) &&
         (!to_folder || selection_save_folder(&selection, path, err));
    if (to_corpus || to_folder)
        session_print_to_standard_output();
    ok = ok && print_picks(&selection, err);
    selection_release(&selection);
    return ok;
}

static enum outcome run(struct operands inputs, struct error *err)
{
    return session_run_scout(choose, inputs, err);
}

const struct command select_command = {
    .name = "select",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Choose programs that reach a patch, a crash or functions",
    .details = "Prints a JSON line for each chosen program, the best first. Programs that are\n"
               "known to reach a target come first, and then those that are predicted to.\n"
               "Without --for, it chooses few programs that keep every reached function.\n"
               "With -o OUT.db, it also writes the programs as a corpus.db, and with -o DIR/\n"
               "as a file for each.\n"
               "\n" SESSION_INPUT_HELP,
    .options = {STEERING_GROUP, {"Flags", specs, &settings}, STEERING_GROUPS},
    .run = run,
};
