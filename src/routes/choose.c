/* POST /v1/campaigns/NAME/choose, and /executions, from which it learns. */
#include "route.h"

#include <stdlib.h>

enum { MOST_CALLS = 1 << 16 }; /* of a request, as each takes about 2 KB while it is read */

struct outlines {
    struct outline *list;
    size_t count, calls;
};

static void outlines_release(struct outlines *outlines)
{
    for (size_t i = 0; i < outlines->count; i++)
        outline_release(&outlines->list[i]);
    free(outlines->list);
}

static bool outlines_start(struct outlines *outlines, const struct exchange *exchange,
                           struct error *err)
{
    size_t most = min_size(json_array_size(exchange->request.inputs),
                           exchange->request.service->limits.programs);

    return exchange_learns(exchange, err) &&
           (outlines->list = memory_new(most + 1, sizeof *outlines->list, err));
}

static bool add_text(struct outlines *outlines, struct text text, struct error *err)
{
    struct outline *outline = &outlines->list[outlines->count++];

    return outline_make(outline, text.data, text.size, err) &&
           ((outlines->calls += outline->features.call_count) <= MOST_CALLS ||
            error_set(err, ERROR_TOO_LARGE, "a request may have %d calls in all", MOST_CALLS));
}

static bool add_program(void *outlines, const json_t *program, struct error *err)
{
    return json_is_string(program) ? add_text(outlines, wire_text(program), err)
                                   : error_set(err, ERROR_INVALID, "a program must be a string");
}

static bool check_numbers(const json_t *execution, const char *name, double least, size_t calls,
                          struct error *err)
{
    const json_t *list = json_object_get(execution, name);
    size_t count = 0;

    while (json_is_whole(json_array_get(list, count), least, INT32_MAX))
        count++;
    return (count == calls && count == json_array_size(list)) ||
           error_set(err, ERROR_INVALID,
                     "\"%s\" must list a whole number%s for each of its %zu calls", name,
                     least == 0 ? " from 0" : "", calls);
}

static bool add_execution(void *data, const json_t *execution, struct error *err)
{
    struct outlines *outlines = data;
    struct outline *outline = &outlines->list[outlines->count];
    const json_t *program = json_object_get(execution, "program");

    if (!json_is_string(program))
        return error_set(err, ERROR_INVALID, "expected an object whose \"program\" is a string");
    if (!add_text(outlines, wire_text(program), err) ||
        !check_numbers(execution, "new", 0, outline->features.call_count, err) ||
        !check_numbers(execution, "errno", INT32_MIN, outline->features.call_count, err))
        return false;

    const json_t *found = json_object_get(execution, "new"),
                 *errors = json_object_get(execution, "errno");
    for (size_t i = 0; i < outline->features.call_count; i++) {
        outline->calls[i].found = (uint32_t)json_number_value(json_array_get(found, i));
        outline->calls[i].error = (int)json_number_value(json_array_get(errors, i));
    }
    return true;
}

static bool learn(struct exchange *exchange, struct error *err)
{
    const struct wire_request *request = &exchange->request;
    struct outlines executions = {0};
    bool ok =
        outlines_start(&executions, exchange, err) &&
        wire_for_each(request, "executions", false, add_execution, &executions, err) &&
        campaigns_learn(exchange->campaigns, request->name, executions.list, executions.count, err);

    if (ok)
        buffer_printf(&exchange->reply, "{\"accepted\":%zu}", executions.count);
    outlines_release(&executions);
    return ok;
}

static bool choose(struct exchange *exchange, struct error *err)
{
    const struct wire_request *request = &exchange->request;
    struct outlines programs = {0};
    struct choice *choices = NULL;
    bool ok =
        outlines_start(&programs, exchange, err) &&
        (request->is_plain
             ? add_text(&programs, request->body, err)
             : wire_for_each(request, "programs", false, add_program, &programs, err)) &&
        (choices = memory_new(programs.count, sizeof *choices, err)) &&
        campaigns_choose(exchange->campaigns, request->name, choices, programs.list, programs.count,
                         request->cost > 0 ? request->cost : CAMPAIGN_USUAL_COST, err);

    buffer_puts(&exchange->reply, "{\"results\":[");
    for (size_t i = 0; ok && i < programs.count; i++)
        buffer_printf(&exchange->reply, "%s{\"score\":%.6g,\"run\":%s}", i > 0 ? "," : "",
                      choices[i].score, choices[i].run ? "true" : "false");
    buffer_puts(&exchange->reply, "]}");
    free(choices);
    outlines_release(&programs);
    return ok;
}

const struct route executions_route = {
    .fields = TAKES(EXECUTIONS), .prepare = learn, .uses_store = true};
const struct route choose_route = {
    .fields = TAKES(PROGRAMS) | TAKES(COST), .prepare = choose, .uses_store = true};
