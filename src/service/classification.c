/* QUERY_CLASSIFY, for one classifier or a list of them. */
#include "internal.h"

#include "syzencoder/reach/scorer_cache.h"

static bool is_reach(const struct query_classifier *member)
{
    return member->classifier->file->kind == CLASSIFIER_REACH;
}

/* Gives each reading of kind reach the scorer of its classifiers, in the query's order. */
bool classification_borrow_scorers(struct query *query, struct error *err)
{
    for (size_t r = 0; r < query->reading_count; r++) {
        const struct classifier_file *files[QUERY_MOST_CLASSIFIERS];
        size_t count = 0;

        for (size_t i = 0; i < query->classifier_count; i++) {
            if (query->classifiers[i].reading == r && is_reach(&query->classifiers[i]))
                files[count++] = query->classifiers[i].classifier->file;
        }
        if (count == 0)
            continue;
        query->readings[r].scorer = scorer_cache_borrow(query->service->scorers, files, count, err);
        if (!query->readings[r].scorer)
            return false;
    }
    return true;
}

/* Weighs the features while the program is in the processor's cache, and then lets go of it. */
bool classification_weigh(struct query_result *read, const struct scorer *scorer, struct error *err)
{
    size_t columns = scorer_columns(scorer);
    struct features features = {0};

    read->known = UINT64_MAX;
    read->call_logits = memory_new(read->input.call_count, columns * sizeof(double), err);

    bool ok = read->call_logits && features_extract(&features, &read->input.arguments, err);
    for (size_t i = 0; ok && i < features.call_count; i++) {
        struct span own = features.calls[i];

        read->known &= scorer_call(scorer, read->call_logits + i * columns,
                                   features.hashes + own.start, span_length(own), NULL);
    }
    features_release(&features);
    arguments_release(&read->input.arguments);
    program_release(&read->input.program);
    return ok;
}

bool classification_plan(struct query *query, struct error *err)
{
    bool ok = true;

    for (size_t r = 0; ok && r < query->reading_count; r++) {
        const struct scorer *scorer = query->readings[r].scorer;

        if (scorer && scorer_width(scorer) == 0)
            continue;
        ok = job_use_encoder(query->job, query->readings[r].encoder, err);
        for (size_t i = 0; ok && i < query->count; i++)
            ok = pooling_plan(query, query_as_read(query, i, r),
                              scorer ? POOLING_CALLS : POOLING_MEAN, err);
    }
    return ok;
}

/* When in doubt, a program runs: a classifier skips only what it read whole and has seen before. */
static void predict_reach(const struct query *query, size_t program, size_t reading)
{
    struct query_result *result = &query->results[program];
    const struct query_result *read = query_as_read(query, program, reading);
    const struct scorer *scorer = query->readings[reading].scorer;
    double logits[QUERY_MOST_CLASSIFIERS * REACH_MOST_WAYPOINTS], *own = logits;
    uint64_t known = read->known;

    for (size_t i = 0; i < read->vectors.count; i++)
        scorer_add_vector(scorer, read->call_logits + i * scorer_columns(scorer),
                          read->vectors.values + i * read->vectors.width);
    scorer_pool(scorer, logits, read->call_logits, read->input.call_count);
    for (size_t i = 0; i < query->classifier_count; i++) {
        const struct query_classifier *member = &query->classifiers[i];
        const struct reach_model *model = &member->classifier->file->reach;

        if (member->reading != reading)
            continue;

        bool is_sure = known & 1 && !read->input.misread && !member->classifier->skip_suspended;
        bool unlikely = reach_predict(model, result->probabilities + member->first_label, own).skip;
        result->skip |= (uint64_t)(unlikely && is_sure) << i;
        result->doubtful |= !is_sure;
        own += model->waypoints;
        known >>= 1;
    }
}

static void predict_pooled(const struct query *query, size_t program, size_t reading)
{
    struct query_result *result = &query->results[program];
    struct query_result *read = query_as_read(query, program, reading);

    pooling_finish(&read->vectors);
    result->doubtful |= read->input.misread;
    for (size_t i = 0; i < query->classifier_count; i++) {
        const struct query_classifier *member = &query->classifiers[i];

        if (member->reading == reading)
            head_predict(&member->classifier->file->head,
                         result->probabilities + member->first_label, read->vectors.values);
    }
}

bool classification_finish(const struct query *query, size_t program, struct error *err)
{
    struct query_result *result = &query->results[program];

    result->probabilities = memory_new(query->label_count, sizeof(double), err);
    if (!result->probabilities)
        return false;
    for (size_t r = 0; r < query->reading_count; r++) {
        if (query->readings[r].scorer)
            predict_reach(query, program, r);
        else
            predict_pooled(query, program, r);
    }
    result->label = query_answer(query, program, 0).label;
    return true;
}

struct query_answer query_answer(const struct query *query, size_t program, size_t classifier)
{
    const struct query_classifier *member = &query->classifiers[classifier];
    const struct query_result *result = &query->results[program];
    struct query_answer answer = {
        .classifier = member->classifier,
        .input = &query_as_read(query, program, member->reading)->input,
        .probabilities = result->probabilities + member->first_label,
        .skip = result->skip >> classifier & 1,
    };

    for (size_t label = 1; label < member->classifier->label_count; label++) {
        if (answer.probabilities[label] > answer.probabilities[answer.label])
            answer.label = label;
    }
    return answer;
}
