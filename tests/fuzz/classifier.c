/*
 * Any classifier file for the tiny model is either refused or gives probabilities. The input is its
 * header on one line, then its tensors. A checksum is made right, which a fuzzer never would.
 */
#include "scratch.h"

#include "syzencoder/base/memory.h"
#include "syzencoder/encoder/target.h"
#include "syzencoder/reach/scorer.h"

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

static void predict_reach(const struct reach_model *model)
{
    double calls[2 * REACH_MOST_WAYPOINTS], logits[REACH_MOST_WAYPOINTS];
    double probabilities[REACH_MOST_WAYPOINTS + 1], total = 0;
    struct error err;
    float *vector = memory_new(model->width, sizeof *vector, &err);

    for (size_t i = 0; i < model->width; i++)
        vector[i] = (float)i - 7;

    struct scorer *scorer = scorer_new(&model, 1, &err);
    scorer_call(scorer, calls, model->features, model->feature_count, vector);
    scorer_call(scorer, calls + model->waypoints, &(uint64_t){1}, 1, vector);
    scorer_pool(scorer, logits, calls, 2);
    scorer_free(scorer);
    reach_predict(model, probabilities, logits);
    for (size_t i = 0; i <= model->waypoints; i++)
        total += probabilities[i];
    assert(fabs(total - 1) < 1e-9);
    free(vector);
}

static const char *scratch_classifier(const uint8_t *data, size_t size)
{
    const size_t start = strlen(SAFETENSORS_CHECKSUM_PREFIX), end = start + DIGEST_HEX_SIZE - 1;
    struct error err;
    uint8_t *copy = memory_copy(data, size, &err);

    if (size > end && memcmp(data, SAFETENSORS_CHECKSUM_PREFIX, start) == 0) {
        struct digest digest = digest_of(data + end, size - end);
        char hex[DIGEST_HEX_SIZE];

        digest_to_hex(hex, &digest);
        memcpy(copy + start, hex, end - start);
    }

    const char *path = scratch_safetensors(copy, size);
    free(copy);
    return path;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct model *base;
    struct error err;

    if (!base)
        base = model_open(SOURCE_DIR "/tests/data/tiny", "tiny", &err);
    assert(base);

    struct classifier_file *classifier =
        classifier_file_open(scratch_classifier(data, size), "file", base, &err);
    if (classifier) {
        assert(classifier->max_tokens <= base->config.max_tokens);
        if (classifier->kind == CLASSIFIER_REACH)
            predict_reach(&classifier->reach);
        else
            predict(&classifier->head);
    } else {
        assert(err.kind == ERROR_INVALID || err.kind == ERROR_TOO_LARGE);
    }
    classifier_file_close(classifier);
    return 0;
}
