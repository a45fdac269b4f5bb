#include "syzencoder/online/explain.h"

#include "internal.h"

#include <stdlib.h>
#include <string.h>

enum { FEWEST_PROGRAMS = 8 }; /* or those of the waypoint before are read too */

static bool explain_example(struct pacer *pacer, struct explanation *explanation,
                            const struct online_example *example, struct error *err)
{
    struct classifier *classifier = explanation->classifier;
    const char *label =
        classifier->labels[min_size(example->label, classifier->label_count - 1)].name;
    struct query_options options = {.classifier = classifier, .label = {label, strlen(label)}};
    struct query *query;
    bool ok = pacer_ask(pacer, &query, QUERY_ATTRIBUTE, &options, example->program, err);

    if (query)
        ok = ranking_add(&explanation->ranking, query, err) &&
             (!explanation->visit || explanation->visit(query->results, explanation->data, err));
    query_free(query);
    return ok;
}

bool online_explain(struct online *online, struct pacer *pacer, struct explanation *explanation,
                    struct error *err)
{
    struct example_filter filter = {.most = explanation->most_programs};
    struct stored_example stored = {0};
    struct listing listing = {0};
    struct record record;

    pthread_mutex_lock(&online->db_lock);

    bool ok = learndb_read(online->db, &record, explanation->classifier->name, err);
    filter.after = record.learn_after;
    for (filter.least_label = explanation->classifier->label_count - 1;
         ok && filter.least_label > 0 && listing.count < FEWEST_PROGRAMS; filter.least_label--) {
        listing.count = 0;
        ok = learndb_list(online->db, record.id, filter, &listing, err);
    }
    pthread_mutex_unlock(&online->db_lock);
    for (size_t i = 0; ok && i < listing.count; i++)
        ok = online_fetch(online, listing.examples[i].id, &stored, err) &&
             (!stored.example.program.data ||
              explain_example(pacer, explanation, &stored.example, err));
    ranking_finish(&explanation->ranking);
    buffer_release(&stored.bytes);
    free(listing.examples);
    return ok;
}
