/*
 * The objective of pretraining: the cross-entropy of the MLM head at masked positions. As in BERT,
 * those are 15% of the tokens, of which 80% are hidden, 10% changed and 10% left as they are.
 */
#include "trainer.h"

#include "syzencoder/base/random.h"

#include <math.h>
#include <stdlib.h>

enum { CHOSEN_PERCENT = 15 };

struct masked_lm {
    struct objective base;
    struct mlm_head *head;
    uint32_t mask;
    size_t vocabulary;
    bool *special; /* [vocabulary]: these are never chosen */
    size_t *rows;  /* [training_tokens]: room for a pass's masked positions, */
    uint32_t *ids; /* and for their tokens */
};

static struct masked_lm *masked_lm_of(const struct objective *objective)
{
    return CONTAINER_OF(objective, struct masked_lm, base);
}

static size_t count_candidates(const struct masked_lm *m, const struct example *example)
{
    size_t count = 0;

    for (size_t i = 0; i < example->count; i++)
        count += !m->special[example->ids[i]];
    return count;
}

/* Rounded, and at least one, as in BERT's own code: no program is wasted. */
static size_t count_chosen(size_t candidates)
{
    return min_size(max_size((candidates * CHOSEN_PERCENT + 50) / 100, 1), candidates);
}

/* The same for every seed. */
static size_t masked_lm_count(const struct objective *objective, struct examples examples)
{
    size_t count = 0;

    for (size_t i = 0; i < examples.count; i++)
        count += count_chosen(count_candidates(masked_lm_of(objective), &examples.list[i]));
    return count;
}

static uint32_t replacement_for(const struct masked_lm *m, uint32_t id, struct random *random)
{
    size_t tenth = random_below(random, 10);

    if (tenth < 8)
        return m->mask;
    return tenth == 8 ? (uint32_t)random_below(random, m->vocabulary) : id;
}

static void masked_lm_mask(struct objective *objective, struct pass *pass, uint64_t seed)
{
    struct masked_lm *m = masked_lm_of(objective);
    struct masked_positions masked = {m->rows, m->ids, 0};

    for (size_t i = 0; i < pass->batch->count; i++) {
        const struct example *example = &pass->examples.list[i];
        struct random random = {random_branch(seed, example->hash)};
        size_t candidates = count_candidates(m, example), wanted = count_chosen(candidates);

        for (size_t row = pass->batch->sequences[i].start; wanted > 0; row++) {
            uint32_t id = pass->batch->ids[row];

            if (m->special[id] || random_below(&random, candidates--) >= wanted)
                continue;
            wanted--;
            masked.rows[masked.count] = row;
            masked.ids[masked.count++] = id;
            pass->batch->ids[row] = replacement_for(m, id, &random);
        }
    }
    pass->masked = masked;
}

static bool masked_lm_score(struct objective *objective, struct metrics *metrics,
                            const struct pass *pass, double weight, struct error *err)
{
    struct mlm_head *head = masked_lm_of(objective)->head;

    if (weight == 0)
        return mlm_head_measure(head, &metrics->total_loss, pass->states, &pass->masked, err);
    return mlm_head_learn(head, &metrics->total_loss, pass->states, pass->batch->tokens,
                          &pass->masked, (float)weight, err);
}

static void masked_lm_free(struct objective *objective)
{
    struct masked_lm *m = masked_lm_of(objective);

    mlm_head_free(m->head);
    free(m->special);
    free(m->rows);
    free(m->ids);
    free(m);
}

static struct objective *masked_lm_new(struct device *device, const struct tokenizer *tokenizer,
                                       const struct mlm_head_parameters *head, struct error *err)
{
    struct masked_lm *m = memory_new(1, sizeof *m, err);

    if (!m)
        return NULL;
    m->base =
        (struct objective){masked_lm_score, masked_lm_free, 0, masked_lm_count, masked_lm_mask};
    m->vocabulary = tokenizer_size(tokenizer);
    m->special = memory_new(m->vocabulary, sizeof *m->special, err);
    m->rows = memory_new(device->training_tokens, sizeof *m->rows, err);
    m->ids = memory_new(device->training_tokens, sizeof *m->ids, err);
    for (uint32_t id = 0; m->special && id < m->vocabulary; id++)
        m->special[id] = tokenizer_is_special(tokenizer, id);
    if (m->special && m->rows && m->ids && model_find_mask(&m->mask, tokenizer, err))
        m->head = mlm_head_new(device, head, err);
    if (m->head)
        return &m->base;
    masked_lm_free(&m->base);
    return NULL;
}

bool masked_lm_evaluate(struct metrics *metrics, const struct encoder *encoder, uint64_t seed,
                        struct examples examples, struct pass_callback after_pass,
                        struct error *err)
{
    const struct model *model = encoder->model;
    struct tensor_group head = mlm_head_tensors(&model->weights);
    struct tensor_group embeddings = embeddings_tensors(&model->weights);
    struct pages head_memory = {0}, embedding_memory = {0};
    struct objective *objective = NULL;

    if (tensor_group_load(&head, model->file, &head_memory, err) &&
        tensor_group_load(&embeddings, model->file, &embedding_memory, err)) {
        struct mlm_head_parameters parameters = {
            .weights = mlm_head_at(&head, head_memory.start),
            .words = embeddings_at(&embeddings, embedding_memory.start).words,
        };

        objective = masked_lm_new(encoder->device, model->tokenizer, &parameters, err);
    }

    bool ok = objective_evaluate(objective, metrics, encoder, seed, examples, after_pass, err);
    pages_unmap(&head_memory);
    pages_unmap(&embedding_memory);
    return ok;
}

/* Starting each token's logit at its frequency saves the steps that would find that out. */
static void start_at_frequencies(float *bias, size_t vocabulary, struct examples corpus)
{
    size_t tokens = 0;

    for (const struct example *example = corpus.list; example < corpus.list + corpus.count;
         example++) {
        for (size_t i = 0; i < example->count; i++, tokens++)
            bias[example->ids[i]]++;
    }
    for (size_t id = 0; id < vocabulary; id++)
        bias[id] = logf((bias[id] + 1) * (float)vocabulary / (float)(tokens + vocabulary));
}

static bool masked_lm_load(struct trainer *trainer, struct examples corpus, struct error *err)
{
    const struct model *model = trainer->model;
    const struct parameter_group *head = trainer->head;

    if (model && model_has_mlm_head(model)) {
        struct tensor_group stored = mlm_head_tensors(&model->weights);

        return tensor_group_read(&stored, model->file, head->values, err);
    }
    parameters_draw(head, ~trainer->hyperparameters.seed);
    start_at_frequencies(mlm_head_at(&head->layout, head->values).bias,
                         trainer->device->config->vocabulary, corpus);
    return true;
}

bool trainer_start_masked_lm(struct trainer *trainer, const struct tokenizer *tokenizer,
                             struct examples corpus, struct error *err)
{
    struct weights names = weights_with_mlm_head(trainer->device->config);

    if (!parameters_init(trainer, &names, 0, mlm_head_tensors(&names), err) ||
        !masked_lm_load(trainer, corpus, err))
        return false;

    const struct parameter_group *embeddings = &trainer->groups[0], *head = trainer->head;
    struct mlm_head_parameters parameters = {
        .weights = mlm_head_at(&head->layout, head->values),
        .gradients = mlm_head_at(&head->layout, head->gradients),
        .words = embeddings_at(&embeddings->layout, embeddings->values).words,
        .word_gradients = embeddings_at(&embeddings->layout, embeddings->gradients).words,
    };
    trainer->objective = masked_lm_new(trainer->device, tokenizer, &parameters, err);
    return trainer->objective != NULL;
}
