#include "results.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"
#include "syzencoder/formats/reader.h"
#include "syzencoder/reach/target_set.h"
#include "syzencoder/syz/program.h"

#include <stdlib.h>
#include <unistd.h>

static struct option_list wanted;

static const struct option_spec options[] = {
    {"for", OPTION_LIST, 0, "WHAT",
     .help = "List only the functions that WHAT stands for, reached or not. It is FUNCTION, "
             "FILE:FUNCTION, FILE:LINE, a source file or folder, a glob, a patch or a crash. May "
             "be repeated.",
     .flag_only = true},
    {0},
};

struct counter {
    struct function_table table;
    struct coverage coverage;
};

static bool count_program(void *context, const struct reader_item *item, struct error *err)
{
    struct counter *counter = context;
    struct program program = {0};
    bool ok = program_parse(&program, item->text, item->size, false, err) &&
              coverage_count(&counter->coverage, &counter->table, item->coverage,
                             program.call_count, err);

    program_release(&program);
    return ok;
}

static bool print_functions(const struct function_table *table, struct error *err)
{
    struct buffer out = {0};
    size_t count;
    struct function_rank *ranks = function_table_rank(table, &count, err);
    if (!ranks)
        return false;
    if (count == 0) {
        free(ranks);
        return error_set(err, ERROR_INVALID, "none of the %zu programs reached any function",
                         table->programs);
    }
    log_info("%zu programs reached %zu functions", table->programs, count);
    for (const struct function_rank *f = ranks; f < ranks + count; f++) {
        json_write(&out,
                   json_pack("{ss sI sf}", "function", f->name, "programs", (json_int_t)f->programs,
                             "share", (double)f->programs / (double)table->programs));
        buffer_puts(&out, "\n");
    }
    free(ranks);
    return results_print(&out, err);
}

static bool print_targets(const struct target_set *set, const struct function_table *table,
                          struct error *err)
{
    struct buffer out = {0};

    for (const struct code_target *t = set->list; t < set->list + set->count; t++) {
        size_t programs = t->place != HASH_ABSENT ? table->places[t->place].programs
                          : t->id != HASH_ABSENT  ? table->list[t->id].programs
                                                  : 0;

        json_write(&out,
                   json_pack("{ss? so sI sf sb}", "function", t->function, "file",
                             t->file ? json_lossy_string(t->file, strlen(t->file)) : json_null(),
                             "programs", (json_int_t)programs, "share",
                             programs > 0 ? (double)programs / (double)table->programs : 0.0,
                             "removed", t->definitions < 0));
        buffer_puts(&out, "\n");
    }
    return results_print(&out, err);
}

static enum outcome targets(struct operands inputs, struct error *err)
{
    struct counter counter = {0};
    struct target_set set = {.files_suffice = true};

    if (inputs.count == 0 && wanted.count == 0) {
        error_set(err, ERROR_INVALID, "expected INPUT..., or --for");
        return OUTCOME_MISUSED;
    }

    inputs_filter.manager.coverage = MANAGER_COVERAGE_NEEDED;
    inputs_filter.manager.functions = wanted.count > 0 ? &counter.table : NULL;

    bool ok = session_check_inputs(session_output_path(), inputs, err) && results_may_print(err);
    for (size_t i = 0; ok && i < wanted.count; i++)
        ok = (access(wanted.values[i], F_OK) != 0 ||
              session_check_inputs(session_output_path(),
                                   (struct operands){&wanted.values[i], .count = 1}, err)) &&
             target_set_read(&set, wanted.values[i], err);
    ok = ok && (inputs.count == 0 || reader_visit(inputs.values, inputs.count, &inputs_filter,
                                                  count_program, &counter, NULL, err));
    if (wanted.count == 0)
        ok = ok && print_functions(&counter.table, err);
    else
        ok = ok && target_set_resolve(&set, &counter.table, err) &&
             print_targets(&set, &counter.table, err);
    inputs_filter.manager.functions = NULL;
    target_set_release(&set);
    coverage_release(&counter.coverage);
    function_table_release(&counter.table);
    return ok ? OUTCOME_DONE : OUTCOME_FAILED;
}

const struct command targets_command = {
    .name = "targets",
    .operands = "INPUT...",
    .most_operands = SIZE_MAX,
    .summary = "List the kernel functions that programs reached",
    .details = "Prints a JSON line for each function, the most often reached first, with the\n"
               "number of programs that reached it and their share. Functions that share a\n"
               "name are listed as FILE:FUNCTION.\n"
               "\n"
               "An INPUT is what a manager's /coverprogs?jsonl=1 gives, or JSON Lines with\n"
               "\"program\" and either \"functions\" or \"call_functions\". It may be packed with\n"
               "gzip, xz or zstd, and - is standard input. A bad line ends the run.\n",
    .options = {{"Targets", options, &wanted}, INPUTS_GROUP, SESSION_OUTPUT_GROUP},
    .run = targets,
};
