/*
 * Any classifier file for the tiny model is either refused or gives probabilities. The input is its
 * header on one line, then its tensors.
 */
#include "scratch.h"

#include "syzencoder/base/memory.h"
#include "syzencoder/encoder/target.h"

#include <math.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void predict(const struct head *head)
{
    double probabilities[HEAD_MOST_CLASSES];
    double total = 0;
    struct error err;
    float *pooled = memory_new(head->width, sizeof *pooled, &err);

    for (size_t i = 0; i < head->width; i++)
        pooled[i] = (float)i - 7;

    size_t likeliest = head_predict(head, probabilities, pooled);
    for (size_t i = 0; i < head->label_count; i++) {
        assert(probabilities[i] <= probabilities[likeliest]);
        total += probabilities[i];
    }
    assert(fabs(total - 1) < 1e-9);
    free(pooled);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct model *base;
    struct error err;

    if (!base)
        base = model_open(SOURCE_DIR "/tests/data/tiny", "tiny", &err);
    assert(base);

    struct classifier_file *classifier =
        classifier_file_open(scratch_safetensors(data, size), "file", base, &err);
    if (classifier) {
        assert(classifier->max_tokens <= base->config.max_tokens);
        predict(&classifier->head);
    } else {
        assert(err.kind == ERROR_INVALID || err.kind == ERROR_TOO_LARGE);
    }
    classifier_file_close(classifier);
    return 0;
}
