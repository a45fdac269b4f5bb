#include "results.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"
#include "syzencoder/formats/reader.h"
#include "syzencoder/syz/program.h"

#include <stdlib.h>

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

    if (table->count == 0)
        return error_set(err, ERROR_INVALID, "none of the %zu programs reached any function",
                         table->programs);

    struct function_rank *ranks = function_table_rank(table, &count, err);
    if (!ranks)
        return false;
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

static enum outcome targets(struct operands inputs, struct error *err)
{
    struct counter counter = {0};
    bool ok = session_check_inputs(session_output_path(), inputs, err) && results_may_print(err) &&
              reader_visit(inputs.values, inputs.count, &inputs_filter, count_program, &counter,
                           NULL, err) &&
              print_functions(&counter.table, err);

    coverage_release(&counter.coverage);
    function_table_release(&counter.table);
    return ok ? OUTCOME_DONE : OUTCOME_FAILED;
}

const struct command targets_command = {
    .name = "targets",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "List the kernel functions that programs reached",
    .details = "Prints a JSON line for each function, the most often reached first, with the\n"
               "number of programs that reached it and their share. Functions that share a\n"
               "name are listed as FILE:FUNCTION.\n"
               "\n"
               "An INPUT is what a manager's /coverprogs?jsonl=1 gives, or JSON Lines with\n"
               "\"program\" and either \"functions\" or \"call_functions\". It may be packed with\n"
               "gzip, xz or zstd, and - is standard input. A bad line ends the run.\n",
    .options = {INPUTS_GROUP, SESSION_OUTPUT_GROUP},
    .run = targets,
};
