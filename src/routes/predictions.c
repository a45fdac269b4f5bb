/* POST and PUT /predictions/NAME[/VERSION], as TorchServe's clients expect them. */
#include "route.h"

#include <string.h>

static bool predictions_prepare(struct exchange *exchange, struct error *err)
{
    struct wire_request *request = &exchange->request;

    if (json_array_size(request->inputs) > 1) {
        error_set(err, ERROR_INVALID, "this route takes one program; /v1/classify takes a list");
        return error_blame(err, "programs");
    }
    request->classifier = (struct text){request->name, strlen(request->name)};
    exchange->query = wire_read_query(request, QUERY_CLASSIFY, err);
    return exchange->query && wire_refuse_misread(exchange->query, err);
}

static bool predictions_respond(struct exchange *exchange, struct error *err)
{
    wire_write_probabilities(&exchange->reply, exchange->query, exchange->query->results);
    return buffer_check(&exchange->reply, err);
}

const struct route predictions_route = {
    .fields = TAKES_PROGRAMS | TAKES(OVERFLOW) | TAKES(DATA) | TAKES(BODY),
    .prepare = predictions_prepare,
    .respond = predictions_respond,
};
