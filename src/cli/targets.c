#include "results.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"
#include "syzencoder/formats/coverage.h"
#include "syzencoder/formats/reader.h"
#include "syzencoder/syz/program.h"

#include <stdlib.h>
#include <string.h>

struct census {
    struct function_table table;
    struct coverage coverage;
};

static bool count_program(void *context, const struct reader_item *item, struct error *err)
{
    struct census *census = context;
    struct program program = {0};
    bool ok =
        program_parse(&program, item->text, item->size, false, err) &&
        coverage_count(&census->coverage, &census->table, item->coverage, program.call_count, err);

    program_release(&program);
    return ok;
}

static int by_programs_then_name(const void *left, const void *right)
{
    const struct function *a = left, *b = right;

    if (a->programs != b->programs)
        return a->programs > b->programs ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* Spoils the table's ids. */
static bool print_functions(struct function_table *table, struct error *err)
{
    struct buffer out = {0};

    if (table->count == 0)
        return error_set(err, ERROR_INVALID, "none of the %zu programs reached any function",
                         table->programs);
    log_info("%zu programs reached %zu functions", table->programs, table->count);
    qsort(table->list, table->count, sizeof *table->list, by_programs_then_name);
    for (const struct function *f = table->list; f < table->list + table->count; f++) {
        json_write(&out,
                   json_pack("{ss sI sf}", "function", f->name, "programs", (json_int_t)f->programs,
                             "share", (double)f->programs / (double)table->programs));
        buffer_puts(&out, "\n");
    }
    return results_print(&out, err);
}

static enum outcome targets(struct operands inputs, struct error *err)
{
    struct census census = {0};
    bool ok = results_may_print(err) &&
              reader_visit(inputs.values, inputs.count, &inputs_filter, count_program, &census,
                           NULL, err) &&
              print_functions(&census.table, err);

    coverage_release(&census.coverage);
    function_table_release(&census.table);
    return ok ? OUTCOME_DONE : OUTCOME_FAILED;
}

const struct command targets_command = {
    .name = "targets",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "List the kernel functions that programs reached",
    .details = "Prints a JSON line for each function, the most often reached first, with the\n"
               "number of programs that reached it and their share.\n"
               "\n"
               "An INPUT is what a manager's /coverprogs?jsonl=1 gives, or JSON Lines with\n"
               "\"program\" and either \"functions\" or \"call_functions\". It may be packed with\n"
               "gzip or xz, and - is standard input. A bad line ends the run.\n",
    .options = {INPUTS_GROUP, SESSION_OUTPUT_GROUP},
    .run = targets,
};
