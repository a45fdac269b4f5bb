/* Masked language modelling, by the recipe on SyzEncoder's model card. */
#include "folder.h"
#include "initial.h"
#include "loop.h"
#include "masking.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"

#include <math.h>
#include <unistd.h>

enum {
    CARD_BATCH = 64,
    MOST_VALIDATION_BATCHES = 200,
    VALIDATIONS = 10,
    MOST_STEPS_UNVALIDATED = 5000
};

struct pretraining {
    struct loop loop;
    struct folder folder;
    struct masker masker;
    struct mlm_head *predictor;
    char run[DIGEST_HEX_SIZE]; /* marks the finished model as this run's */
};

static struct pretraining *pretraining_of(struct loop *loop)
{
    return CONTAINER_OF(loop, struct pretraining, loop);
}

static bool learn(struct loop *loop, struct lesson *lesson, struct error *err)
{
    struct pretraining *p = pretraining_of(loop);
    struct learner *learner = loop->network.learner;
    struct batch *batch = &learner->batch;
    double share = 1 / (double)masker_count(&p->masker, lesson->whole), loss = 0;

    masker_fill(&p->masker, &lesson->rest, batch, lesson->seed);

    float *states = learner_forward(learner, lesson->dropouts, err) ? learner->states : NULL;
    if (!states || !mlm_head_learn(p->predictor, &loss, states, batch->tokens, &p->masker.blanks,
                                   (float)share, err))
        return false;
    lesson->loss += share * loss;
    return learner_backward(learner, err);
}

/* The masks are the same each time, so that losses can be compared. */
static bool validate(struct loop *loop, struct verdict *verdict, struct error *err)
{
    struct pretraining *p = pretraining_of(loop);
    struct learner *learner = loop->network.learner;
    struct selection all =
        selection_slice(loop->split.validation, 0, MOST_VALIDATION_BATCHES * loop->recipe.batch);
    double loss = 0;

    for (struct selection rest = all; rest.count > 0;) {
        masker_fill(&p->masker, &rest, &learner->batch, loop->bench.run->seed);

        const float *states =
            learner_forward(learner, (struct dropouts){0}, err) ? learner->states : NULL;
        if (!states || !mlm_head_measure(p->predictor, &loss, states, &p->masker.blanks, err) ||
            !workbench_pulse(&loop->bench, err, "validating: %zu of %zu programs",
                             all.count - rest.count, all.count))
            return false;
    }
    *verdict = (struct verdict){.loss = loss / (double)masker_count(&p->masker, all)};
    return true;
}

static bool publish(struct loop *loop, struct error *err)
{
    struct pretraining *p = pretraining_of(loop);
    bool finished = loop->standing.step >= loop->recipe.steps;

    return folder_publish(&p->folder, &loop->network.parameters, finished ? p->run : NULL, err);
}

static const struct task masked_language = {learn, validate, publish, .publishes_early = true};

/* The card's rate suits a trained model. A new one would learn nothing at it. */
static void complete_recipe(struct loop *loop, const struct model_config *config, bool from_scratch)
{
    struct recipe *r = &loop->recipe;

    if (r->batch == 0)
        r->batch = CARD_BATCH;
    if (r->learning_rate == 0)
        r->learning_rate = from_scratch ? fmin(0.128 / (double)config->hidden, 1e-3) : 2e-5;
    if (r->steps == 0)
        r->steps = (size_t)ceil(r->epochs * (double)loop_epoch(loop));
    if (r->validate_every == 0)
        r->validate_every =
            min_size(divide_up(max_size(r->steps, 1), VALIDATIONS), MOST_STEPS_UNVALIDATED);
}

static json_t *digest_text(const struct buffer *text)
{
    struct digest digest = digest_of(text->data, text->size);
    char hex[DIGEST_HEX_SIZE];

    digest_to_hex(hex, &digest);
    return json_string(hex);
}

static bool identify(struct pretraining *p, struct model *model, struct error *err)
{
    const char *fingerprint = model ? model_fingerprint(model, err) : "";
    struct digest digest;

    if (!fingerprint ||
        !loop_identify(&p->loop,
                       json_pack("{ss so so}", "--model", fingerprint, "tokenizer",
                                 digest_text(&p->folder.texts[TEXT_TOKENIZER]), "shape",
                                 digest_text(&p->folder.texts[TEXT_CONFIG])),
                       err) ||
        !loop_digest(&p->loop, &digest, err))
        return false;
    digest_to_hex(p->run, &digest);
    return true;
}

static bool plan(struct pretraining *p, const struct run *run, struct model *model,
                 struct error *err)
{
    const struct model_config *config = &p->folder.config;
    struct loop *loop = &p->loop;
    size_t max_tokens;

    if (!choose_max_tokens(&max_tokens, run, config->max_tokens, config->max_tokens, err) ||
        !workbench_init(&loop->bench, run, config, PRECISION_F32, err) ||
        !masker_init(&p->masker, p->folder.tokenizer, loop->bench.rows, err) ||
        !dataset_read(&loop->dataset, run, p->folder.tokenizer, max_tokens, NULL, err) ||
        !split_init(&loop->split, &loop->dataset, loop->recipe.validation, err))
        return false;
    complete_recipe(loop, config, !model);
    loop->checkpoint = memory_format(err, "%s/pretrain.checkpoint", p->folder.path);
    return loop->checkpoint && identify(p, model, err);
}

/* Starting each word's logit at its frequency saves the steps that would find that out. */
static void start_at_frequencies(float *bias, const struct dataset *dataset, size_t vocabulary)
{
    for (size_t i = 0; i < dataset->tokens; i++)
        bias[dataset->ids[i]]++;
    for (size_t id = 0; id < vocabulary; id++)
        bias[id] = logf((bias[id] + 1) * (float)vocabulary / (float)(dataset->tokens + vocabulary));
}

static bool fill_head(struct pretraining *p, const struct group *head, const struct model *model,
                      struct error *err)
{
    float *values = group_plane(head, PLANE_VALUES);

    if (model && model_has_mlm_head(model)) {
        struct tensor_group published = mlm_head_tensors(&model->weights);

        return tensor_group_read(&published, model->file, values, err);
    }
    if (model)
        log_info(
            "%s has no head for masked tokens that shares its embeddings, so it gets a new one",
            model->name);
    initialize_group(head, ~p->loop.bench.run->seed);
    start_at_frequencies(mlm_head_at(&head->part, values).bias, &p->loop.dataset,
                         p->folder.config.vocabulary);
    return true;
}

static bool build(struct pretraining *p, const struct model *model, struct error *err)
{
    struct network *network = &p->loop.network;
    struct weights names = weights_with_mlm_head(&p->folder.config);

    if (!network_init(network, &names, 0, 0, err) ||
        (model && !network_read(network, &model->weights, err)))
        return false;
    if (!model)
        initialize_network(network, p->loop.bench.run->seed);

    const struct group *head =
        parameters_add(&network->parameters, mlm_head_tensors(&names), true, err);
    if (!head || !fill_head(p, head, model, err))
        return false;

    struct mlm_head_parameters parts = {
        .weights = mlm_head_at(&head->part, group_plane(head, PLANE_VALUES)),
        .gradients = mlm_head_at(&head->part, group_plane(head, PLANE_GRADIENTS)),
        .words = network_embeddings(network, PLANE_VALUES).words,
        .word_gradients = network_embeddings(network, PLANE_GRADIENTS).words,
    };
    p->predictor = mlm_head_new(p->loop.bench.device, &parts, err);
    return p->predictor != NULL;
}

static json_t *train(struct pretraining *p, const struct model *model, bool overwrite,
                     struct error *err)
{
    bool done = false;

    if (!overwrite && access(p->loop.checkpoint, F_OK) != 0 &&
        !folder_check_vacant(&p->folder, p->run, &done, err))
        return NULL;
    if (done) {
        log_info("%s already holds the result of this run", p->folder.path);
        return json_null();
    }

    bool ready = file_make_folders(p->folder.path, err) && build(p, model, err) &&
                 loop_resume(&p->loop, overwrite, err);
    return ready ? loop_run(&p->loop, err) : NULL;
}

json_t *pretrain(const struct run *run, struct recipe recipe, const struct destination *to,
                 struct model *model, const char *folder, const struct new_model *fresh,
                 struct error *err)
{
    struct pretraining p = {.loop = {&masked_language, .recipe = recipe}};
    bool planned = model ? folder_plan_like(&p.folder, to->path, folder, err)
                         : folder_plan_new(&p.folder, to->path, fresh, run->max_tokens, err);
    json_t *report =
        planned && plan(&p, run, model, err) ? train(&p, model, to->overwrite, err) : NULL;

    mlm_head_free(p.predictor);
    masker_release(&p.masker);
    loop_release(&p.loop);
    folder_release(&p.folder);
    return report;
}
