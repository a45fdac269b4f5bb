/* TEI's POST /, where Hugging Face's client sends every task. */
#include "tei.h"

static bool root_prepare(struct exchange *exchange, struct error *err)
{
    const struct wire_request *request = &exchange->request;
    const struct route *route = &tei_embed_route;

    if (json_is_object(request->inputs))
        route = &tei_similarity_route;
    else if (request->classifier.data)
        route = &tei_predict_route;
    if (request->given & ~route->fields) {
        error_set(err, ERROR_INVALID,
                  "these fields are for different tasks: use /embed, /similarity or /predict");
        return error_blame(err, "inputs");
    }
    exchange->route = route;
    return route->prepare(exchange, err);
}

const struct route tei_root_route = {
    .fields = TEI_TAKES_INPUTS | TEI_EMBED_OPTIONS | TEI_PREDICT_OPTIONS,
    .prepare = root_prepare,
};
