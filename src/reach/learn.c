/*
 * Multiple-instance logistic regression, one waypoint at a time. With z a call's logit and S the
 * sum of exp(z) over a bag, the bag is positive with probability S / (1 + S). The loss is the sum
 * of the bags' cross-entropies, plus an elastic net on the features' weights. Full-batch proximal
 * Adam goes down it, over the distinct calls.
 *
 * The encoder's part of z is a share of the prior's logit if there is a coverage head, and only
 * that share is learnt: a whole probe on top of it did no better. Otherwise it is a learnt probe.
 */
#include "fitting.h"

#include "syzencoder/base/floats.h"

#include <stdlib.h>
#include <string.h>

/* Chosen within the first 70% of a real campaign. More iterations change nothing there. */
static const size_t iterations = 100;
static const float learning_rate = 0.08F;
static const float weight_l1 = 0.05F;
static const float weight_l2 = 0.5F;
static const float probe_rate = 0.5F; /* of its length */
static const float probe_l2 = 1;
static const float share_rate = 0.01F;
static const float usual_logit = -7; /* of a call, to start from */

/* A head is too sure of the programs that it was trained on, and would leave nothing to learn. */
static const float largest_share = 0.6F;

#define EPSILON 0.1F
#define BETA1   0.9F
#define BETA2   0.999F

#define LARGEST_LOGIT  60.0F
#define LEAST_GRADIENT 1e-6F /* of a call; below it, the call is left out of a backward pass */

enum { PROBE_PERIOD = 4 }; /* the probe costs the most, so it moves less often */

/* Parameters with their gradients and Adam's moments. */
struct block {
    float *values, *gradients, *first_moments, *second_moments;
    size_t count, updates;
    float rate, l1, l2;
};

/* One waypoint's. Its calls and features are numbered anew, from 0. */
struct problem {
    const struct reach_set *set;
    struct bags bags;
    size_t width;

    uint32_t *features; /* [weights.count]: the set's number of each */
    size_t *row_starts; /* [call_count + 1], into `columns` */
    uint32_t *columns;  /* each call's features */

    struct block weights, bias;

    struct probe prior; /* its weights are NULL if there is none */
    struct block share; /* of the prior, or empty */
    struct block probe; /* [width], or empty. It sees (vector - mean) × scale */
    float *mean;        /* [width] */
    float scale;

    float *offsets;   /* [call_count]: the probe's logits, or the prior's less the usual one */
    float *odds;      /* [call_count]: exp(logit) */
    float *gradients; /* [call_count]: of the loss by each logit */
};

static void add_bag(struct bags *bags, size_t first, float weight, bool positive)
{
    if (first == bags->member_count)
        return;
    bags->list[bags->count++] = (struct bag){{first, bags->member_count}, weight, positive};
    bags->positives += positive;
}

/* With labels for its calls, a program gives a bag for each that passed, and one for the rest. */
static void add_bags(struct bags *bags, const struct reach_set *set,
                     const struct reach_example *example, size_t waypoint, bool use_call_labels)
{
    const uint32_t *calls = set->example_calls.ids, *labels = set->call_labels.ids;
    bool by_call = use_call_labels && example->has_call_labels && example->label > waypoint;
    size_t first = bags->member_count;

    for (size_t i = example->calls.start; i < example->calls.end; i++) {
        if (!by_call || labels[i] <= waypoint)
            bags->members[bags->member_count++] = calls[i];
    }
    add_bag(bags, first, example->weight, !by_call && example->label > waypoint);
    for (size_t i = example->calls.start; by_call && i < example->calls.end; i++) {
        if (labels[i] > waypoint) {
            bags->members[bags->member_count++] = calls[i];
            add_bag(bags, bags->member_count - 1, example->weight, true);
        }
    }
}

/* Returns the place of `id` in `list`, which gets it if it is new. `places` is by id, from 1. */
static uint32_t place_of(uint32_t id, uint32_t *places, uint32_t *list, size_t *count)
{
    if (!places[id]) {
        list[(*count)++] = id;
        places[id] = (uint32_t)*count;
    }
    return places[id] - 1;
}

static bool gather_bags(struct bags *bags, const struct reach_set *set,
                        const struct reach_args *args, size_t waypoint, struct error *err)
{
    uint32_t *places = memory_new(set->call_index.count, sizeof *places, err);

    bags->list = memory_new(set->example_calls.count, sizeof *bags->list, err);
    bags->members = memory_new(set->example_calls.count, sizeof *bags->members, err);
    bags->calls = memory_new(set->call_index.count, sizeof *bags->calls, err);

    bool ok = places && bags->list && bags->members && bags->calls;
    for (size_t i = 0; ok && i < args->count; i++) {
        if (set->examples[i].label >= waypoint)
            add_bags(bags, set, &set->examples[i], waypoint, !args->no_call_labels);
    }
    for (size_t i = 0; ok && i < bags->member_count; i++)
        bags->members[i] = place_of(bags->members[i], places, bags->calls, &bags->call_count);
    free(places);
    return ok;
}

/* Only what some positive bag has can be evidence, which leaves out nearly all features. */
static void choose_features(struct problem *p, uint32_t *places)
{
    const struct reach_set *set = p->set;

    for (const struct bag *bag = p->bags.list; bag < p->bags.list + p->bags.count; bag++) {
        for (size_t i = bag->members.start; bag->positive && i < bag->members.end; i++) {
            struct span own = set->calls[p->bags.calls[p->bags.members[i]]].features;

            for (size_t k = own.start; k < own.end; k++)
                place_of(set->call_features.ids[k], places, p->features, &p->weights.count);
        }
    }
}

static bool number_features(struct problem *p, struct error *err)
{
    const struct reach_set *set = p->set;
    uint32_t *places = memory_new(set->features.count, sizeof *places, err); /* from 1 */

    p->features = memory_new(set->features.count, sizeof *p->features, err);
    p->row_starts = memory_new(p->bags.call_count + 1, sizeof *p->row_starts, err);
    p->columns = memory_new(set->call_features.count, sizeof *p->columns, err);

    bool ok = places && p->features && p->row_starts && p->columns;
    if (ok)
        choose_features(p, places);
    for (size_t call = 0, filled = 0; ok && call < p->bags.call_count; call++) {
        struct span own = set->calls[p->bags.calls[call]].features;

        for (size_t k = own.start; k < own.end; k++) {
            if (places[set->call_features.ids[k]])
                p->columns[filled++] = places[set->call_features.ids[k]] - 1;
        }
        p->row_starts[call + 1] = filled;
    }
    free(places);
    return ok;
}

/* Centres the vectors and scales them to a mean length of 1, so that one rate suits any encoder. */
static void standardize(struct problem *p)
{
    double squares = 0;

    for (size_t call = 0; call < p->bags.call_count; call++) {
        const float *vector = reach_vector(p->set, p->bags.calls[call]);

        floats_add(p->mean, vector, p->width);
        squares += floats_dot(vector, vector, p->width);
    }
    for (size_t k = 0; k < p->width; k++)
        p->mean[k] /= (float)p->bags.call_count;

    double variance = squares / (double)p->bags.call_count - floats_dot(p->mean, p->mean, p->width);
    p->scale = variance > 1e-6 ? (float)(1 / sqrt(variance)) : 0;
}

static bool block_init(struct block *block, size_t count, float rate, struct error *err)
{
    block->values = memory_new(4 * count, sizeof(float), err);
    if (!block->values)
        return false;
    block->count = count;
    block->rate = rate;
    block->gradients = block->values + count;
    block->first_moments = block->values + 2 * count;
    block->second_moments = block->values + 3 * count;
    return true;
}

/* Updates by Adam, shrinks by the L1 penalty at the same rate, and clears the gradients. */
static void block_update(struct block *block)
{
    float updates = (float)++block->updates;
    float first_scale = 1 / (1 - powf(BETA1, updates));
    float second_scale = 1 / (1 - powf(BETA2, updates));

#pragma omp simd
    for (size_t i = 0; i < block->count; i++) {
        float gradient = block->gradients[i] + block->l2 * block->values[i];
        float first = BETA1 * block->first_moments[i] + (1 - BETA1) * gradient;
        float second = BETA2 * block->second_moments[i] + (1 - BETA2) * gradient * gradient;
        float rate = block->rate / (sqrtf(second * second_scale) + EPSILON);
        float value = block->values[i] - rate * first * first_scale;
        float size = fabsf(value) - rate * block->l1;

        block->values[i] = size > 0 ? copysignf(size, value) : 0;
        block->first_moments[i] = first;
        block->second_moments[i] = second;
        block->gradients[i] = 0;
    }
}

/* Sets the offsets to (weights · vector + bias) × scale. */
static void set_offsets(struct problem *p, const float *weights, float bias, float scale)
{
    for (size_t call = 0; call < p->bags.call_count; call++) {
        const float *vector = reach_vector(p->set, p->bags.calls[call]);

        p->offsets[call] = (reach_dot(weights, vector, p->width) + bias) * scale;
    }
}

static float probe_bias(const struct problem *p)
{
    return -reach_dot(p->probe.values, p->mean, p->probe.count);
}

static void forward_calls(struct problem *p)
{
    float share = p->share.count > 0 ? p->share.values[0] : 1;

    for (size_t call = 0; call < p->bags.call_count; call++) {
        float logit = p->bias.values[0] + share * p->offsets[call];

        for (size_t i = p->row_starts[call]; i < p->row_starts[call + 1]; i++)
            logit += p->weights.values[p->columns[i]];
        logit = logit < LARGEST_LOGIT ? logit : LARGEST_LOGIT;
        p->odds[call] = expf(logit > -LARGEST_LOGIT ? logit : -LARGEST_LOGIT);
        p->gradients[call] = 0;
    }
}

/* The gradient by a call's logit is (probability - label) times the call's share of S. */
static void backward_bags(struct problem *p)
{
    for (const struct bag *bag = p->bags.list; bag < p->bags.list + p->bags.count; bag++) {
        float sum = 0;

        for (size_t i = bag->members.start; i < bag->members.end; i++)
            sum += p->odds[p->bags.members[i]];

        float factor = bag->weight * (bag->positive ? -1 / sum : 1) / (1 + sum);
        for (size_t i = bag->members.start; i < bag->members.end; i++)
            p->gradients[p->bags.members[i]] += factor * p->odds[p->bags.members[i]];
    }
}

static void backward_calls(struct problem *p)
{
    for (size_t call = 0; call < p->bags.call_count; call++) {
        float gradient = p->gradients[call];

        p->bias.gradients[0] += gradient;
        if (fabsf(gradient) < LEAST_GRADIENT)
            continue;
        for (size_t i = p->row_starts[call]; i < p->row_starts[call + 1]; i++)
            p->weights.gradients[p->columns[i]] += gradient;
    }
}

static void update_probe(struct problem *p)
{
    for (size_t call = 0; call < p->bags.call_count; call++) {
        const float *vector = reach_vector(p->set, p->bags.calls[call]);
        float gradient = p->gradients[call];

        if (fabsf(gradient) < LEAST_GRADIENT)
            continue;
#pragma omp simd
        for (size_t k = 0; k < p->width; k++)
            p->probe.gradients[k] += gradient * p->scale * (vector[k] - p->mean[k]);
    }
    block_update(&p->probe);
    set_offsets(p, p->probe.values, probe_bias(p), p->scale);
}

static void update_share(struct problem *p)
{
    p->share.gradients[0] = reach_dot(p->gradients, p->offsets, p->bags.call_count);
    block_update(&p->share);
    p->share.values[0] = fminf(fmaxf(p->share.values[0], 0), largest_share);
}

static bool descend(struct problem *p, struct pass_callback progress, struct error *err)
{
    for (size_t i = 0; i < iterations; i++) {
        forward_calls(p);
        backward_bags(p);
        backward_calls(p);
        block_update(&p->weights);
        block_update(&p->bias);
        if (p->share.count > 0)
            update_share(p);
        if (p->probe.count > 0 && i % PROBE_PERIOD == 0)
            update_probe(p);
        if (!pass_report(progress, i + 1, iterations, err))
            return false;
    }
    return true;
}

static bool start_from_prior(struct problem *p, const struct reach_args *args, size_t waypoint,
                             struct error *err)
{
    p->prior.weights = memory_new(p->width, sizeof(float), err);
    if (!p->prior.weights || !block_init(&p->share, 1, share_rate, err) ||
        !reach_prior(&p->prior, p->set, &p->bags, args, waypoint, err))
        return false;
    p->share.values[0] = largest_share;
    set_offsets(p, p->prior.weights, p->prior.bias - usual_logit, 1);
    return true;
}

static bool start_probe(struct problem *p, struct error *err)
{
    p->mean = memory_new(p->width, sizeof(float), err);
    if (!p->mean || !block_init(&p->probe, p->width, probe_rate / sqrtf((float)p->width), err))
        return false;
    p->probe.l2 = probe_l2;
    standardize(p);
    return true;
}

static bool problem_init(struct problem *p, const struct reach_args *args, size_t waypoint,
                         struct error *err)
{
    if (!gather_bags(&p->bags, p->set, args, waypoint, err) || !number_features(p, err))
        return false;
    p->offsets = memory_new(p->bags.call_count, sizeof(float), err);
    p->odds = memory_new(p->bags.call_count, sizeof(float), err);
    p->gradients = memory_new(p->bags.call_count, sizeof(float), err);
    p->weights.l1 = weight_l1;
    p->weights.l2 = weight_l2;
    return p->offsets && p->odds && p->gradients &&
           block_init(&p->weights, p->weights.count, learning_rate, err) &&
           block_init(&p->bias, 1, learning_rate, err);
}

static void problem_release(struct problem *p)
{
    free(p->bags.list);
    free(p->bags.calls);
    free(p->bags.members);
    free(p->features);
    free(p->row_starts);
    free(p->columns);
    free(p->prior.weights);
    free(p->mean);
    free(p->weights.values);
    free(p->share.values);
    free(p->probe.values);
    free(p->bias.values);
    free(p->offsets);
    free(p->odds);
    free(p->gradients);
}

static bool problem_solve(struct problem *p, const struct reach_args *args, size_t waypoint,
                          struct error *err)
{
    size_t positives = p->bags.positives, negatives = p->bags.count - positives;
    bool has_head = args->head && args->head->count > 0;

    /* With nothing to tell apart, it gives a program of the usual length the smoothed odds. */
    if (positives == 0 || negatives == 0) {
        double length = (double)(p->bags.member_count + 1) / (double)(p->bags.count + 1);

        p->bias.values[0] =
            (float)log(((double)positives + 0.5) / ((double)negatives + 0.5) / length);
        return true;
    }
    p->bias.values[0] = usual_logit;
    return (p->width == 0 ||
            (has_head ? start_from_prior(p, args, waypoint, err) : start_probe(p, err))) &&
           descend(p, args->progress, err);
}

/* Writes the encoder's term as zeroed `weights` on the vectors as they are. Returns its bias. */
static float export_encoder_term(const struct problem *p, float *weights)
{
    bool shared = p->share.count > 0;
    float scale = shared ? p->share.values[0] : p->scale;

    for (size_t k = 0; k < (shared ? p->width : p->probe.count); k++)
        weights[k] = scale * (shared ? p->prior.weights : p->probe.values)[k];
    return scale * (shared ? p->prior.bias - usual_logit : probe_bias(p));
}

/* `by_feature` is [the set's features][waypoints]. */
static bool learn_waypoint(struct reach_model *model, float *by_feature,
                           const struct reach_set *set, const struct reach_args *args,
                           size_t waypoint, size_t width, struct error *err)
{
    struct problem p = {.set = set, .width = width};
    bool ok = problem_init(&p, args, waypoint, err) && problem_solve(&p, args, waypoint, err);

    if (ok) {
        model->bias[waypoint] =
            p.bias.values[0] + export_encoder_term(&p, model->weights + waypoint * model->width);
        model->calibration[waypoint] = (struct calibration){1, 0};
        for (size_t i = 0; i < p.weights.count; i++)
            by_feature[p.features[i] * model->waypoints + waypoint] = p.weights.values[i];
    }
    problem_release(&p);
    return ok;
}

static int by_hash(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

static bool has_weight(const float *weights, size_t waypoints)
{
    return floats_dot(weights, weights, waypoints) > 0;
}

static bool keep_features(struct reach_model *model, const float *by_feature,
                          const struct hash_index *features, struct error *err)
{
    size_t waypoints = model->waypoints, count = 0;

    for (size_t i = 0; i < features->count; i++)
        count += has_weight(by_feature + i * waypoints, waypoints);
    model->features = memory_new(count, sizeof *model->features, err);
    model->feature_weights = memory_new(count * waypoints, sizeof(float), err);
    if (!model->features || !model->feature_weights)
        return false;
    for (size_t i = 0; i < features->count; i++) {
        if (has_weight(by_feature + i * waypoints, waypoints))
            model->features[model->feature_count++] = features->hashes[i];
    }
    qsort(model->features, count, sizeof *model->features, by_hash);
    for (size_t i = 0; i < count; i++) {
        memcpy(model->feature_weights + i * waypoints,
               by_feature + hash_index_find(features, model->features[i]) * waypoints,
               waypoints * sizeof(float));
    }
    return true;
}

/* A call's first feature stands for its whole name. */
static bool keep_call_names(struct reach_model *model, const struct reach_set *set, size_t count,
                            struct error *err)
{
    bool *seen = memory_new(set->features.count, sizeof *seen, err);
    size_t calls = count > 0 ? set->examples[count - 1].calls.end : 0;

    model->call_names = memory_new(set->call_index.count, sizeof *model->call_names, err);

    bool ok = seen && model->call_names;
    for (size_t i = 0; ok && i < calls; i++) {
        uint32_t name =
            set->call_features.ids[set->calls[set->example_calls.ids[i]].features.start];

        if (!seen[name])
            model->call_names[model->call_name_count++] = set->features.hashes[name];
        seen[name] = true;
    }
    if (ok)
        qsort(model->call_names, model->call_name_count, sizeof *model->call_names, by_hash);
    free(seen);
    return ok;
}

bool reach_learn(struct reach_model *model, const struct reach_set *set,
                 const struct reach_args *args, uint32_t features_only, struct error *err)
{
    float *by_feature = memory_new(set->features.count, args->waypoints * sizeof(float), err);

    model->waypoints = args->waypoints;
    model->width = args->no_encoder ? 0 : set->width;
    model->weights = memory_new(model->waypoints * model->width, sizeof(float), err);

    bool ok = by_feature && model->weights && reach_set_check_vectors(set, model->width, err);
    for (size_t waypoint = 0; ok && waypoint < args->waypoints; waypoint++)
        ok = learn_waypoint(model, by_feature, set, args, waypoint,
                            features_only >> waypoint & 1 ? 0 : model->width, err);
    ok = ok && keep_features(model, by_feature, &set->features, err) &&
         keep_call_names(model, set, args->count, err);
    free(by_feature);
    return ok;
}
