/* Which calls make a classifier's newest positives reach their target. */
#pragma once

#include "syzencoder/online/online.h"
#include "syzencoder/online/pacer.h"
#include "syzencoder/service/ranking.h"

struct explanation {
    struct classifier *classifier; /* of kind reach */
    size_t most_programs;
    /* May be NULL. Gets each program's attribution. */
    bool (*visit)(const struct query_result *result, void *data, struct error *err);
    void *data;
    struct ranking ranking; /* the result, finished; release it after a failure too */
};

/* Attributes the newest examples of the deepest waypoint that several have passed. */
bool online_explain(struct online *online, struct pacer *pacer, struct explanation *explanation,
                    struct error *err);
