/* docs/internals/formats.md gives the format. */
#include "syzencoder/model/reach.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>

#define FEATURES        "reach.features"
#define FEATURE_WEIGHTS "reach.feature_weight"
#define CALL_NAMES      "reach.calls"
#define WEIGHTS         "reach.weight"
#define BIAS            "reach.bias"
#define CALIBRATION     "reach.calibration"

enum { MOST_FEATURES = 1 << 22 };

void reach_model_release(struct reach_model *model)
{
    free(model->features);
    free(model->feature_weights);
    free(model->weights);
    free(model->call_names);
    for (size_t waypoint = 0; waypoint < REACH_MOST_WAYPOINTS; waypoint++)
        free(model->targets[waypoint]);
    *model = (struct reach_model){0};
}

struct reach_prediction reach_predict(const struct reach_model *model, double *probabilities,
                                      const double *logits)
{
    struct reach_prediction prediction = {0};
    double so_far = 1;

    for (size_t waypoint = 0; waypoint < model->waypoints; waypoint++) {
        double logit = calibration_apply(model->calibration[waypoint], logits[waypoint]);

        probabilities[waypoint] = so_far * sigmoid(-logit);
        so_far *= sigmoid(logit);
        if (waypoint == 0)
            prediction.chance = so_far;
    }
    probabilities[model->waypoints] = so_far;
    for (size_t label = 1; label <= model->waypoints; label++) {
        if (probabilities[label] > probabilities[prediction.label])
            prediction.label = label;
    }
    prediction.skip = prediction.chance < model->threshold;
    return prediction;
}

static bool read_hashes(uint64_t **hashes, size_t *count, const struct safetensors *file,
                        const char *name, struct error *err)
{
    struct shape shape;

    if (!safetensors_find(file, name, &shape) || shape.columns > MOST_FEATURES)
        return error_set(err, ERROR_INVALID, "%s must be there, with at most %d hashes", name,
                         MOST_FEATURES);
    *count = shape.columns;
    *hashes = memory_new(*count, sizeof **hashes, err);
    if (!*hashes || !safetensors_read_u64(file, *hashes, name, *count, err))
        return false;
    for (size_t i = 1; i < *count; i++) {
        if ((*hashes)[i] <= (*hashes)[i - 1])
            return error_set(err, ERROR_INVALID, "%s must rise", name);
    }
    return true;
}

/* Version 2 of the features only adds to version 1, whose files have no weight for the rest. */
static bool read_features(struct reach_model *model, const struct safetensors *file,
                          struct error *err)
{
    const char *version = safetensors_metadata(file, "features_version");

    if (!version || (strcmp(version, "1") != 0 && strcmp(version, "2") != 0))
        return error_set(err, ERROR_INVALID,
                         "its features_version is %.20s, and this release reads 1 and 2",
                         version ? version : "(none)");
    if (!read_hashes(&model->features, &model->feature_count, file, FEATURES, err) ||
        (safetensors_find(file, CALL_NAMES, NULL) &&
         !read_hashes(&model->call_names, &model->call_name_count, file, CALL_NAMES, err)))
        return false;
    model->feature_weights =
        memory_new(model->feature_count * model->waypoints, sizeof(float), err);
    return model->feature_weights &&
           safetensors_read(file, model->feature_weights, FEATURE_WEIGHTS,
                            matrix_shape(model->feature_count, model->waypoints), err);
}

static bool read_tensors(struct reach_model *model, const struct safetensors *file, size_t hidden,
                         struct error *err)
{
    size_t waypoints = model->waypoints;

    model->width = safetensors_find(file, WEIGHTS, NULL) ? hidden : 0;
    model->weights = memory_new(waypoints * model->width, sizeof(float), err);
    if (!model->weights || !read_features(model, file, err) ||
        (model->width > 0 &&
         !safetensors_read(file, model->weights, WEIGHTS, matrix_shape(waypoints, hidden), err)) ||
        !safetensors_read(file, model->bias, BIAS, vector_shape(waypoints), err) ||
        !safetensors_read(file, (float *)model->calibration, CALIBRATION,
                          matrix_shape(waypoints, 2), err))
        return false;
    return safetensors_tensor_count(file) ==
               4U + (model->width > 0) + (model->call_names != NULL) ||
           error_set(err, ERROR_INVALID, "it has tensors that a reach classifier does not use");
}

static bool read_share(double *share, const struct safetensors *file, const char *key,
                       struct error *err)
{
    json_t *value = safetensors_metadata_json(file, key, err);

    *share = json_is_number(value) ? json_number_value(value) : -1;
    json_decref(value);
    return value && ((*share >= 0 && *share <= 1) ||
                     error_set(err, ERROR_INVALID, "%s must be a number from 0 to 1", key));
}

static bool read_targets(struct reach_model *model, const struct safetensors *file,
                         struct error *err)
{
    json_t *list = safetensors_metadata_json(file, "targets", err);
    size_t count = json_array_size(list);
    bool ok = list != NULL;

    for (size_t waypoint = 0; ok && waypoint < count; waypoint++) {
        const char *name = json_string_value(json_array_get(list, waypoint));

        if (count != model->waypoints || !name)
            ok = error_set(err, ERROR_INVALID, "targets must name a function for each step");
        else
            ok = (model->targets[waypoint] = memory_copy(name, strlen(name), err)) != NULL;
    }
    json_decref(list);
    return ok;
}

static bool read_metrics(struct reach_metrics *metrics, const struct safetensors *file,
                         struct error *err)
{
    json_t *object = safetensors_metadata_json(file, "metrics", err);
    json_int_t programs = 0, positives = 0;
    json_error_t failure;
    bool ok = object != NULL;

    if (ok && !json_is_null(object) &&
        json_unpack_ex(object, &failure, 0, "{sI sI sF sF s{sF sF}}", "programs", &programs,
                       "positives", &positives, "average_precision", &metrics->average_precision,
                       "loss", &metrics->loss, "skip", "share", &metrics->skip_share, "recall",
                       &metrics->skip_recall) != 0) {
        ok = json_error_code(&failure) == json_error_out_of_memory
                 ? error_no_memory(err)
                 : error_set(err, ERROR_INVALID, "metrics: %s", failure.text);
    }
    metrics->precision = metrics->recall = NAN;
    metrics->programs = (size_t)programs;
    metrics->positives = (size_t)positives;
    json_decref(object);
    return ok && ((positives >= 0 && positives <= programs) ||
                  error_set(err, ERROR_INVALID, "metrics: the counts are impossible"));
}

bool reach_model_read(struct reach_model *model, const struct safetensors *file, size_t waypoints,
                      size_t hidden, struct error *err)
{
    if (waypoints > REACH_MOST_WAYPOINTS)
        return error_set(err, ERROR_INVALID, "a reach classifier has at most %d labels",
                         REACH_MOST_WAYPOINTS + 1);
    model->waypoints = waypoints;
    return read_tensors(model, file, hidden, err) &&
           read_share(&model->threshold, file, "threshold", err) &&
           read_share(&model->recall, file, "recall", err) && read_targets(model, file, err) &&
           read_metrics(&model->metrics, file, err);
}

void reach_model_list_tensors(struct tensor_list *list, const struct reach_model *model)
{
    size_t waypoints = model->waypoints;

    tensor_list_add_u64(list, FEATURES, model->feature_count, model->features);
    if (model->call_names)
        tensor_list_add_u64(list, CALL_NAMES, model->call_name_count, model->call_names);
    tensor_list_add(list, FEATURE_WEIGHTS, matrix_shape(model->feature_count, waypoints),
                    model->feature_weights);
    if (model->width > 0)
        tensor_list_add(list, WEIGHTS, matrix_shape(waypoints, model->width), model->weights);
    tensor_list_add(list, BIAS, vector_shape(waypoints), model->bias);
    tensor_list_add(list, CALIBRATION, matrix_shape(waypoints, 2),
                    (const float *)model->calibration);
}

json_t *reach_metrics_json(const struct reach_metrics *metrics)
{
    if (metrics->programs == 0)
        return json_null();
    return json_pack("{sI sI sf sf s{sf sf}}", "programs", (json_int_t)metrics->programs,
                     "positives", (json_int_t)metrics->positives, "average_precision",
                     metrics->average_precision, "loss", metrics->loss, "skip", "share",
                     metrics->skip_share, "recall", metrics->skip_recall);
}

json_t *reach_targets_json(const struct reach_model *model)
{
    json_t *list = json_array();

    for (size_t waypoint = 0; waypoint < model->waypoints && model->targets[waypoint]; waypoint++)
        json_append(&list,
                    json_lossy_string(model->targets[waypoint], strlen(model->targets[waypoint])));
    return list;
}

json_t *reach_model_metadata(const struct reach_model *model)
{
    return json_pack("{ss so so so so}", "features_version", "2", "targets",
                     json_stringify(reach_targets_json(model)), "threshold",
                     json_sprintf("%.17g", model->threshold), "recall",
                     json_sprintf("%.15g", model->recall), "metrics",
                     json_stringify(reach_metrics_json(&model->metrics)));
}
