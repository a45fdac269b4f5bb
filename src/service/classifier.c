/* One loaded classifier. classifiers.c has the set of them. */
#include "syzencoder/service/classifiers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-."

struct classifier *classifier_load(struct engine *engine, struct model *model, const char *name,
                                   const char *path, const char *shown_path, struct error *err)
{
    struct classifier *classifier = memory_new(1, sizeof *classifier, err);

    if (!classifier)
        return NULL;
    snprintf(classifier->name, sizeof classifier->name, "%s", name);
    classifier->holders = 1;
    classifier->file = classifier_file_open(path, shown_path, model, err);

    const struct classifier_file *file = classifier->file;
    /* A head alone shares the base's batches and cached vectors too. */
    if (file && file->own_layers == 0 && !file->own_embeddings)
        classifier->encoder = engine_encoder(engine);
    /* Attribution reads its layers again. With a digest, that survives a touch of the file. */
    else if (file && safetensors_digest(file->file, &(struct digest){0}, err))
        classifier->encoder = classifier->derived =
            encoder_derive(engine_encoder(engine), &file->weights, err);
    if (!file || !classifier->encoder) {
        classifier_drop(classifier);
        return NULL;
    }
    memcpy(classifier->version, file->sha256, sizeof classifier->version - 1);
    classifier->labels = file->head.labels;
    classifier->label_count = file->head.label_count;
    return classifier;
}

struct classifier *classifier_hold(struct classifier *classifier)
{
    classifier->holders++;
    return classifier;
}

static pthread_mutex_t score_lock = PTHREAD_MUTEX_INITIALIZER;

struct reach_metrics classifier_score(const struct classifier *classifier)
{
    pthread_mutex_lock(&score_lock);

    struct reach_metrics score = classifier->score;
    pthread_mutex_unlock(&score_lock);
    return score;
}

void classifier_set_score(struct classifier *classifier, const struct reach_metrics *score)
{
    pthread_mutex_lock(&score_lock);
    classifier->score = *score;
    pthread_mutex_unlock(&score_lock);
}

bool classifier_find_label(const struct classifier *classifier, const char *name, size_t size,
                           size_t *index, struct error *err)
{
    for (*index = 0; *index < classifier->label_count; ++*index) {
        const char *known = classifier->labels[*index].name;

        if (strlen(known) == size && memcmp(known, name, size) == 0)
            return true;
    }
    return error_set(err, ERROR_INVALID, "the classifier %s has no label \"%.100s\"",
                     classifier->name, name);
}

void classifier_drop(struct classifier *classifier)
{
    if (!classifier || --classifier->holders > 0)
        return;
    encoder_free(classifier->derived);
    classifier_file_close(classifier->file);
    free(classifier);
}

bool service_check_name(const char *kind, const char *name, struct error *err)
{
    size_t length = strlen(name);

    if (length > 0 && length < CLASSIFIER_NAME_SIZE && name[0] != '.' &&
        strspn(name, NAME_CHARACTERS) == length)
        return true;
    return error_set(err, ERROR_INVALID,
                     "a %s's name is up to %d letters, digits, '_', '-' and '.', and does "
                     "not start with '.'",
                     kind, CLASSIFIER_NAME_SIZE - 1);
}

bool classifier_check_name(const char *name, struct error *err)
{
    return service_check_name("classifier", name, err);
}
