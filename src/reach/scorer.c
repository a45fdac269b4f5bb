#include "syzencoder/reach/scorer.h"

#include "syzencoder/base/hash.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A vector is taken in chunks, and a product summed in lanes, so that no addition waits for
 * another. */
enum { CHUNK = 64, LANES = 8 };

/* A feature's weight in one column. */
struct term {
    uint32_t column;
    float weight;
};

struct scorer {
    size_t columns, width;
    double *bias;    /* [columns] */
    double *weights; /* [columns][width, padded to whole chunks] */

    struct hash_index features;
    uint32_t *starts;   /* [features + 1]: where each feature's terms start */
    struct term *terms; /* without the weights that are 0 */

    struct hash_index names;
    uint64_t *known_by; /* [names]: the models that list each call name */
    uint64_t know_all;  /* the models that have no list */
};

/* A counting sort by feature: the first pass counts the terms, and the second places them. */
static void visit_terms(struct scorer *scorer, const struct reach_model *const *models,
                        size_t count)
{
    for (size_t m = 0, column = 0; m < count; column += models[m++]->waypoints) {
        const struct reach_model *model = models[m];

        for (size_t i = 0; i < model->feature_count; i++) {
            uint32_t feature;

            hash_index_add(&scorer->features, model->features[i], &feature);
            for (size_t k = 0; k < model->waypoints; k++) {
                float weight = model->feature_weights[i * model->waypoints + k];

                if (weight != 0 && scorer->terms)
                    scorer->terms[--scorer->starts[feature]] = (struct term){column + k, weight};
                else if (weight != 0)
                    scorer->starts[feature]++;
            }
        }
    }
}

static bool merge_features(struct scorer *scorer, const struct reach_model *const *models,
                           size_t count, struct error *err)
{
    size_t features = 0, terms = 0;

    for (size_t m = 0; m < count; m++) {
        features += models[m]->feature_count;
        terms += models[m]->feature_count * models[m]->waypoints;
    }
    if (terms > UINT32_MAX)
        return error_set(err, ERROR_TOO_LARGE, "the classifiers have too many weights together");
    scorer->starts = memory_new(features + 1, sizeof *scorer->starts, err);
    /* Most of a program's features have no weight, and a sparse table says so at the first slot. */
    if (!scorer->starts ||
        !hash_index_reserve(&scorer->features, features + min_size(3 * features, 32768), err))
        return false;
    visit_terms(scorer, models, count);
    for (size_t i = 0; i < scorer->features.count; i++)
        scorer->starts[i + 1] += scorer->starts[i];
    scorer->terms = memory_new(scorer->starts[scorer->features.count], sizeof(struct term), err);
    if (scorer->terms)
        visit_terms(scorer, models, count);
    return scorer->terms != NULL;
}

static bool merge_names(struct scorer *scorer, const struct reach_model *const *models,
                        size_t count, struct error *err)
{
    for (size_t m = 0, capacity = 0; m < count; m++) {
        size_t own = models[m]->call_names ? models[m]->call_name_count : 0;
        uint64_t *known_by = memory_grow(scorer->known_by, &capacity, scorer->names.count + own,
                                         sizeof *known_by, err);

        if (!known_by)
            return false;
        scorer->known_by = known_by;
        if (!hash_index_reserve(&scorer->names, own, err))
            return false;
        scorer->know_all |= (uint64_t)(models[m]->call_names == NULL) << m;
        for (size_t i = 0; i < own; i++) {
            uint32_t name;

            if (hash_index_add(&scorer->names, models[m]->call_names[i], &name))
                known_by[name] = 0;
            known_by[name] |= UINT64_C(1) << m;
        }
    }
    return true;
}

static bool merge_matrices(struct scorer *scorer, const struct reach_model *const *models,
                           size_t count, struct error *err)
{
    size_t width = scorer->width, padded = round_up(width, CHUNK), column = 0;

    scorer->bias = memory_new(scorer->columns, sizeof(double), err);
    scorer->weights = memory_new(scorer->columns * padded, sizeof(double), err);
    if (!scorer->bias || !scorer->weights)
        return false;
    for (size_t m = 0; m < count; m++) {
        for (size_t k = 0; k < models[m]->waypoints; k++, column++) {
            scorer->bias[column] = models[m]->bias[k];
            for (size_t i = 0; i < models[m]->width; i++)
                scorer->weights[column * padded + i] = models[m]->weights[k * width + i];
        }
    }
    return true;
}

struct scorer *scorer_new(const struct reach_model *const *models, size_t count, struct error *err)
{
    struct scorer *scorer = memory_new(1, sizeof *scorer, err);

    if (!scorer)
        return NULL;
    for (size_t m = 0; m < count; m++) {
        scorer->columns += models[m]->waypoints;
        scorer->width = max_size(scorer->width, models[m]->width);
    }
    if (merge_matrices(scorer, models, count, err) && merge_features(scorer, models, count, err) &&
        merge_names(scorer, models, count, err))
        return scorer;
    scorer_free(scorer);
    return NULL;
}

void scorer_free(struct scorer *scorer)
{
    if (!scorer)
        return;
    free(scorer->bias);
    free(scorer->weights);
    hash_index_release(&scorer->features);
    free(scorer->starts);
    free(scorer->terms);
    hash_index_release(&scorer->names);
    free(scorer->known_by);
    free(scorer);
}

size_t scorer_columns(const struct scorer *scorer)
{
    return scorer->columns;
}

size_t scorer_width(const struct scorer *scorer)
{
    return scorer->width;
}

size_t scorer_bytes(const struct scorer *scorer)
{
    enum { BYTES_PER_KEY = 32 }; /* its hash, its slots and its value */

    return (scorer->features.capacity + scorer->names.capacity) * BYTES_PER_KEY +
           scorer->starts[scorer->features.count] * sizeof(struct term) +
           scorer->columns * scorer->width * sizeof(double);
}

void scorer_add_vector(const struct scorer *scorer, double *logits, const float *vector)
{
    size_t padded = round_up(scorer->width, CHUNK);

    for (size_t first = 0; first < scorer->width; first += CHUNK) {
        size_t count = min_size(CHUNK, scorer->width - first);
        double chunk[CHUNK];

        memset(chunk + count, 0, (CHUNK - count) * sizeof *chunk);
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            chunk[i] = vector[first + i];
        for (size_t column = 0; column < scorer->columns; column++) {
            const double *weights = scorer->weights + column * padded + first;
            double s[LANES] = {0};

            for (size_t i = 0; i < CHUNK; i += LANES) {
#pragma GCC unroll 8
                for (size_t k = 0; k < LANES; k++)
                    s[k] += weights[i + k] * chunk[i + k];
            }
            logits[column] += (s[0] + s[2] + s[4] + s[6]) + (s[1] + s[3] + s[5] + s[7]);
        }
    }
}

/* The feature's part of `terms`. */
static struct span terms_of(const struct scorer *scorer, uint64_t hash)
{
    uint32_t feature = hash_index_find(&scorer->features, hash);

    if (feature == HASH_ABSENT)
        return (struct span){0, 0};
    return (struct span){scorer->starts[feature], scorer->starts[feature + 1]};
}

uint64_t scorer_call(const struct scorer *scorer, double *logits, const uint64_t *features,
                     size_t feature_count, const float *vector)
{
    uint32_t name = feature_count > 0 ? hash_index_find(&scorer->names, features[0]) : HASH_ABSENT;

    memcpy(logits, scorer->bias, scorer->columns * sizeof *logits);
    for (size_t i = 0; i < feature_count; i++) {
        struct span terms = terms_of(scorer, features[i]);

        for (size_t k = terms.start; k < terms.end; k++)
            logits[scorer->terms[k].column] += scorer->terms[k].weight;
    }
    if (vector)
        scorer_add_vector(scorer, logits, vector);
    return scorer->know_all | (name == HASH_ABSENT ? 0 : scorer->known_by[name]);
}

double scorer_feature_term(const struct scorer *scorer, uint64_t feature, const double *gains)
{
    struct span terms = terms_of(scorer, feature);
    double sum = 0;

    for (size_t k = terms.start; k < terms.end; k++)
        sum += gains[scorer->terms[k].column] * scorer->terms[k].weight;
    return sum;
}

/* A program without calls counts as one call of which nothing is known. */
void scorer_pool(const struct scorer *scorer, double *logits, const double *call_logits,
                 size_t calls)
{
    for (size_t column = 0; column < scorer->columns; column++) {
        const double *own = call_logits + column;
        double peak = -INFINITY, sum = 0;

        for (size_t i = 0; i < calls; i++)
            peak = own[i * scorer->columns] > peak ? own[i * scorer->columns] : peak;
        for (size_t i = 0; i < calls; i++)
            sum += exp(own[i * scorer->columns] - peak);
        logits[column] = calls > 0 ? peak + log(sum) : scorer->bias[column];
    }
}
