#include "syzencoder/reach/predictor.h"

#include "nearest_calls.h"
#include "syzencoder/base/floats.h"
#include "syzencoder/base/stop.h"
#include "syzencoder/kernels/tasks.h"

#include <stdlib.h>

/* Each takes a fraction of a second to train. Further functions make do with the other evidence. */
enum { MOST_CLASSIFIERS = 64 };

/* The models of one function. */
struct models {
    bool trains;
    struct reach_model linear; /* the classifier, or a borrowed row of the head, or empty */
    struct nearest_calls nearest;
};

struct predictor {
    struct predictor_args args; /* its functions last only until predictor_new() returns */
    struct models *models;      /* [function_count] */
    float *rarities;
    struct call_space space; /* of the known set */

    uint32_t *columns; /* the functions with a linear model, in the order of the scorers' columns */
    size_t column_count;
    struct scorer **scorers; /* one for every SCORER_MOST_MODELS columns */
};

/* Trains on a shallow copy of the set with labels of its own, so that several can at once. */
static bool train(struct reach_model *model, const struct predictor_args *args,
                  const struct reach_function *function, struct error *err)
{
    struct reach_set set = *args->known;
    struct reach_args reach = {set.count, 1, &function->name, args->head,
                               .progress = stop_callback(args->stop)};

    set.examples = memory_copy(set.examples, set.count * sizeof *set.examples, err);
    set.call_labels.ids = memory_new(set.example_calls.count, sizeof(uint32_t), err);

    bool ok = set.examples && set.call_labels.ids;
    for (size_t i = 0; ok && i < function->positive_count; i++) {
        struct reach_example *example = &set.examples[function->positives[i].example];
        uint64_t calls = function->positives[i].calls;

        example->label = 1;
        example->has_call_labels = calls != 0;
        for (size_t k = example->calls.start; calls; k++, calls >>= 1)
            set.call_labels.ids[k] = calls & 1;
    }
    ok = ok && reach_learn(model, &set, &reach, 0, err);
    model->calibration[0] = usual_calibration;
    free(set.examples);
    free(set.call_labels.ids);
    return ok;
}

static bool fit_function(void *context, size_t index, struct error *err)
{
    struct predictor *p = context;
    const struct reach_function *function = &p->args.functions[index];
    const struct coverage_head *head = p->args.head;
    struct models *models = &p->models[index];
    size_t row;

    if (models->trains)
        return train(&models->linear, &p->args, function, err);

    bool has_row = reach_head_row(head, function->name, &row);
    if (has_row)
        models->linear =
            (struct reach_model){1, head->width, .weights = head->weights + row * head->width,
                                 .bias = {head->bias[row]}, .calibration = {usual_calibration}};
    return stop_check(p->args.stop, err) &&
           (function->positive_count == 0 || (has_row && function->is_minor) ||
            nearest_calls_fit(&models->nearest, &p->space, function, err));
}

static bool make_scorers(struct predictor *p, struct error *err)
{
    for (uint32_t i = 0; i < p->args.function_count; i++) {
        if (p->models[i].linear.waypoints > 0)
            p->columns[p->column_count++] = i;
    }
    for (size_t first = 0; first < p->column_count; first += SCORER_MOST_MODELS) {
        const struct reach_model *models[SCORER_MOST_MODELS];
        size_t count = min_size(p->column_count - first, SCORER_MOST_MODELS);

        for (size_t i = 0; i < count; i++)
            models[i] = &p->models[p->columns[first + i]].linear;
        if (!(p->scorers[first / SCORER_MOST_MODELS] = scorer_new(models, count, err)))
            return false;
    }
    return true;
}

static bool fit(struct predictor *p, struct error *err)
{
    const struct reach_set *known = p->args.known;
    size_t count = p->args.function_count, classifiers = 0;

    p->models = memory_new(count, sizeof *p->models, err);
    p->columns = memory_new(count, sizeof *p->columns, err);
    p->scorers = memory_new(divide_up(count, SCORER_MOST_MODELS), sizeof(struct scorer *), err);
    p->rarities = nearest_rarities(known, err);
    if (!p->models || !p->columns || !p->scorers || !p->rarities)
        return false;
    for (size_t i = 0; i < count && classifiers < MOST_CLASSIFIERS; i++) {
        size_t positives = p->args.functions[i].positive_count;

        p->models[i].trains =
            !p->args.functions[i].is_minor &&
            min_size(positives, known->count - positives) >= REACH_FEWEST_EXAMPLES;
        classifiers += p->models[i].trains;
    }
    return call_space_init(&p->space, known, known, p->rarities, err) &&
           tasks_run(p->args.backend, count, fit_function, p, err) && make_scorers(p, err);
}

struct predictor *predictor_new(const struct predictor_args *args, struct error *err)
{
    struct predictor *p = memory_new(1, sizeof *p, err);

    if (!p)
        return NULL;
    p->args = *args;
    if (fit(p, err))
        return p;
    predictor_free(p);
    return NULL;
}

void predictor_free(struct predictor *p)
{
    if (!p)
        return;
    for (size_t i = 0; p->models && i < p->args.function_count; i++) {
        if (p->models[i].trains)
            reach_model_release(&p->models[i].linear);
        free(p->models[i].nearest.anchors);
    }
    for (size_t i = 0; i < divide_up(p->column_count, SCORER_MOST_MODELS); i++)
        scorer_free(p->scorers[i]);
    call_space_release(&p->space);
    free(p->scorers);
    free(p->columns);
    free(p->rarities);
    free(p->models);
    free(p);
}

/* A program is as likely as its likeliest call. `logits` is [calls]. */
static void add_linear(const struct predictor *p, const struct reach_set *set, uint32_t function,
                       const float *logits, struct buffer *predictions)
{
    const struct models *models = &p->models[function];
    struct prediction prediction = {function, .evidence = models->trains ? EVIDENCE_CLASSIFIER
                                                                         : EVIDENCE_HEAD};
    float least = logf(PREDICTOR_LEAST_CHANCE / (1 - PREDICTOR_LEAST_CHANCE));

    for (; prediction.program < set->count; prediction.program++) {
        double logit =
            calibration_apply(models->linear.calibration[0],
                              reach_best_call(set, prediction.program, logits, &prediction.call));

        if (logit < least)
            continue;
        prediction.chance = (float)sigmoid(logit);
        buffer_append(predictions, &prediction, sizeof prediction);
    }
}

static bool run_scorers(const struct predictor *p, const struct reach_set *set,
                        struct buffer *predictions, struct error *err)
{
    size_t calls = set->call_index.count;
    float *logits = /* [columns][calls] */
        memory_new(min_size(p->column_count, SCORER_MOST_MODELS) * calls, sizeof *logits, err);

    for (size_t first = 0; logits && first < p->column_count; first += SCORER_MOST_MODELS) {
        const struct scorer *scorer = p->scorers[first / SCORER_MOST_MODELS];
        size_t columns = scorer_columns(scorer);

        for (size_t call = 0; call < calls; call++) {
            double row[SCORER_MOST_MODELS];

            reach_score_call(set, scorer, call, row);
            for (size_t i = 0; i < columns; i++)
                logits[i * calls + call] = (float)row[i];
        }
        for (size_t i = 0; i < columns; i++)
            add_linear(p, set, p->columns[first + i], logits + i * calls, predictions);
    }
    free(logits);
    return logits != NULL;
}

bool predictor_run(const struct predictor *p, const struct reach_set *set,
                   struct buffer *predictions, struct error *err)
{
    struct call_space space;
    bool ok = call_space_init(&space, set, p->args.known, p->rarities, err) &&
              run_scorers(p, set, predictions, err);

    for (uint32_t i = 0; ok && i < p->args.function_count; i++)
        ok = p->models[i].nearest.count == 0 ||
             (stop_check(p->args.stop, err) &&
              nearest_calls_predict(&p->models[i].nearest, &space, i, predictions, err));
    call_space_release(&space);
    return ok && buffer_check(predictions, err);
}
