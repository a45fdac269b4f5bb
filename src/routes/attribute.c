/* POST /v1/attribute */
#include "route.h"

static bool attribute_respond(struct exchange *exchange, struct error *err)
{
    const struct query *query = exchange->query;
    struct buffer *reply = &exchange->reply;
    struct ranking ranking = {0};
    bool ok = ranking_add(&ranking, query, err);

    if (ok) {
        ranking_finish(&ranking);
        buffer_puts(reply, "{");
        wire_write_results(reply, query);
        buffer_puts(reply, ",\"syscalls\":");
        wire_write_ranking(reply, &ranking);
        buffer_puts(reply, "}");
    }
    ranking_release(&ranking);
    return ok;
}

const struct route attribute_route = {
    .kind = QUERY_ATTRIBUTE,
    .fields = TAKES_PROGRAMS | TAKES(OVERFLOW) | TAKES(CLASSIFIER) | TAKES(LABEL) |
              TAKES(REFERENCE) | TAKES(METHOD) | TAKES(STEPS) | TAKES(TOLERANCE) |
              TAKES(ONLY_PREDICTED),
    .respond = attribute_respond,
};
