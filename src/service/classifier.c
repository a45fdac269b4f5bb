/* One classifier's life: loaded, held by the set and by requests, freed by the last of them. */
#include "syzencoder/service/classifiers.h"

#include <stdio.h>
#include <stdlib.h>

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
    else if (file)
        classifier->encoder = classifier->derived =
            encoder_derive(engine_encoder(engine), &file->weights, err);
    if (!file || !classifier->encoder) {
        classifier_drop(classifier);
        return NULL;
    }
    classifier->labels = file->head.labels;
    classifier->label_count = file->head.label_count;
    return classifier;
}

struct classifier *classifier_hold(struct classifier *classifier)
{
    classifier->holders++;
    return classifier;
}

void classifier_drop(struct classifier *classifier)
{
    if (!classifier || --classifier->holders > 0)
        return;
    encoder_free(classifier->derived);
    classifier_file_close(classifier->file);
    free(classifier);
}
