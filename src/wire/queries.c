/* From the fields of a request to a query with its programs. */
#include "syzencoder/wire/request.h"

#include <stdlib.h>
#include <string.h>

#define FOREIGN_IDS                                                                                \
    "these may be another tokenizer's ids (in LangChain, set check_embedding_ctx_length=False)"

static bool visit_list(const json_t *list, const char *name, size_t limit, wire_visitor *visit,
                       void *data, struct error *err)
{
    size_t index;
    const json_t *element;

    if (json_array_size(list) == 0)
        return error_set(err, ERROR_INVALID, "%s is an empty list", name);
    if (json_array_size(list) > limit) {
        return error_set(err, ERROR_TOO_LARGE,
                         "%zu programs are more than the limit of %zu (--max-programs)",
                         json_array_size(list), limit);
    }
    json_array_foreach (list, index, element) {
        if (!visit(data, element, err))
            return error_prefix(err, "%s[%zu]", name, index);
    }
    return true;
}

bool wire_for_each(const struct wire_request *request, const char *name, bool is_single,
                   wire_visitor *visit, void *data, struct error *err)
{
    bool ok;

    if (!request->inputs)
        ok = error_set(err, ERROR_INVALID, "the field %s is missing", name);
    else if (is_single || !json_is_array(request->inputs))
        ok = visit(data, request->inputs, err);
    else
        ok = visit_list(request->inputs, name, request->service->limits.programs, visit, data, err);
    return ok || error_blame(err, name);
}

bool wire_add_program(void *data, const json_t *element, struct error *err)
{
    if (!json_is_string(element))
        return error_set(err, ERROR_INVALID, "a program must be a string");
    return query_add(data, wire_text(element), err);
}

bool wire_refuse_misread(const struct query *query, struct error *err)
{
    const struct input *input = &query->results[query->count - 1].input;

    return !input->misread || error_set(err, ERROR_INVALID, "the program cannot be read whole: %s",
                                        input->warnings[0]);
}

/* Another tokenizer's ids often lie within our vocabulary, and would give a vector. */
bool wire_check_native_ids(const struct wire_request *request, struct error *err)
{
    for (size_t i = 0; !request->native_ids && i < json_array_size(request->inputs); i++) {
        if (!json_is_string(json_array_get(request->inputs, i)))
            return error_set(err, ERROR_INVALID, FOREIGN_IDS ": if not, set native_ids to true");
    }
    return true;
}

struct query *wire_new_whole_query(struct wire_request *request, struct error *err)
{
    size_t width = request->service->model->config.hidden;

    if (!(request->given & (TAKES(OVERFLOW) | TAKES(MAX_TOKENS) | TAKES(TRUNCATE))))
        request->options.overflow = OVERFLOW_WINDOW;
    if (request->dimensions == 0 || request->dimensions == width)
        return wire_new_query(request, QUERY_EMBED, err);
    error_set(err, ERROR_INVALID, "this model's vectors have %zu dimensions, and no other", width);
    error_blame(err, "dimensions");
    return NULL;
}

static bool add_ids(struct query *query, const json_t *list, struct error *err)
{
    if (json_array_size(list) == 0)
        return error_set(err, ERROR_INVALID, "there is no token to embed");

    uint32_t *ids = wire_read_ids(list, query->service->model->config.vocabulary, err);
    if (!ids && err->kind == ERROR_INVALID)
        return error_prefix(err, FOREIGN_IDS);

    bool ok = ids && query_add_ids(query, ids, json_array_size(list), err);
    free(ids);
    return ok;
}

bool wire_add_whole(struct query *query, const struct wire_request *request, const json_t *element,
                    struct error *err)
{
    if (!(json_is_array(element) ? add_ids(query, element, err)
                                 : wire_add_program(query, element, err)))
        return false;
    return request->options.overflow != OVERFLOW_WINDOW || request->truncate == TRISTATE_TRUE ||
           !query_truncated(query, query->count - 1) ||
           error_set(
               err, ERROR_INVALID,
               "only its first %zu tokens can be read: set overflow to truncate if those will do",
               query->results[query->count - 1].input.tokens.count);
}

static bool add_programs(struct query *query, const struct wire_request *request, struct error *err)
{
    if (request->is_plain)
        return query_add(query, request->body, err) || error_blame(err, "programs");
    return wire_for_each(request, "programs", false, wire_add_program, query, err);
}

static bool find_classifier(struct classifier **out, const struct wire_request *request,
                            struct text name, const char *field, struct error *err)
{
    /* A name with a NUL in it is as invalid as an empty one. */
    const char *whole = strlen(name.data) == name.size ? name.data : "";

    *out = classifiers_find(request->service->classifiers, whole, err);
    return *out || error_blame(err, field);
}

struct query *wire_new_query(const struct wire_request *request, enum query_kind kind,
                             struct error *err)
{
    struct query_options options = request->options;
    struct classifier *list[QUERY_MOST_CLASSIFIERS] = {0};
    struct function_choice functions = {0};
    bool ok = !request->classifier.data ||
              find_classifier(&options.classifier, request, request->classifier, "classifier", err);

    options.classifiers = list;
    while (ok && options.classifier_count < json_array_size(request->classifiers)) {
        size_t i = options.classifier_count++;

        ok = find_classifier(&list[i], request, wire_text(json_array_get(request->classifiers, i)),
                             "classifiers", err);
    }
    options.functions = request->functions ? &functions : NULL;
    for (size_t i = 0; ok && i < json_array_size(request->functions); i++)
        ok = service_choose_function(request->service, &functions,
                                     wire_text(json_array_get(request->functions, i)), err);

    struct query *query = ok ? query_new(request->service, kind, &options, err) : NULL;
    function_choice_release(&functions);
    classifier_drop(options.classifier);
    for (size_t i = 0; i < options.classifier_count; i++)
        classifier_drop(list[i]);
    return query;
}

struct query *wire_read_query(const struct wire_request *request, enum query_kind kind,
                              struct error *err)
{
    struct query *query = wire_new_query(request, kind, err);

    if (query && !add_programs(query, request, err)) {
        query_free(query);
        return NULL;
    }
    return query;
}

uint32_t *wire_read_ids(const json_t *list, size_t bound, struct error *err)
{
    size_t index;
    const json_t *value;

    if (!json_is_array(list)) {
        error_set(err, ERROR_INVALID, "expected a list of token ids");
        return NULL;
    }
    json_array_foreach (list, index, value) {
        if (!json_is_whole(value, 0, (double)bound - 1)) {
            error_set(err, ERROR_INVALID, "the id at %zu is not a whole number from 0 to %zu",
                      index, bound - 1);
            return NULL;
        }
    }

    uint32_t *ids = memory_new(json_array_size(list), sizeof *ids, err);
    for (size_t i = 0; ids && i < json_array_size(list); i++)
        ids[i] = (uint32_t)json_number_value(json_array_get(list, i));
    return ids;
}
