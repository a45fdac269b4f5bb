/* Training a classifier: a head on the mean of the final states, and some levels below it. */
#include "confusion.h"
#include "frozen.h"
#include "loop.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/floats.h"
#include "syzencoder/base/log.h"
#include "syzencoder/encoder/target.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct finetuning {
    struct loop loop;
    const char *output;
    struct model *model;
    struct classifier_file *earlier; /* or NULL */
    size_t max_tokens;
    struct labels labels;
    struct head head;
    struct head_gradients head_gradients;
    float *pooled;
    char *frozen_path;
    struct frozen *frozen; /* NULL if every level learns */
};

static struct finetuning *finetuning_of(struct loop *loop)
{
    return CONTAINER_OF(loop, struct finetuning, loop);
}

/* Takes some examples off `rest`, and returns their final states. */
static float *forward(struct finetuning *f, struct selection *rest, struct selection *taken,
                      struct dropouts dropouts, struct error *err)
{
    struct learner *learner = f->loop.network.learner;

    if (!f->frozen)
        *taken = selection_fill(rest, &learner->batch);
    else if (!frozen_fill(f->frozen, rest, taken, &learner->batch, learner->input, err))
        return NULL;
    return learner_forward(learner, dropouts, err) ? learner->states : NULL;
}

/* Replaces one example's states with their gradient, and returns its loss. */
static double learn_example(struct finetuning *f, float *states, size_t tokens, size_t label,
                            double share)
{
    size_t hidden = f->head.width;

    floats_mean(f->pooled, states, tokens, hidden);

    double loss = head_learn(&f->head, &f->head_gradients, label, share, f->pooled);
    for (size_t k = 0; k < hidden; k++)
        states[k] = f->head_gradients.pooled[k] / (float)tokens;
    for (size_t token = 1; token < tokens; token++)
        memcpy(states + token * hidden, states, hidden * sizeof *states);
    return loss;
}

static bool learn(struct loop *loop, struct lesson *lesson, struct error *err)
{
    struct finetuning *f = finetuning_of(loop);
    const struct batch *batch = &loop->network.learner->batch;
    double share = 1 / (double)lesson->whole.count;
    struct selection taken;
    float *states = forward(f, &lesson->rest, &taken, lesson->dropouts, err);

    for (size_t i = 0; states && i < taken.count; i++) {
        struct span rows = batch->sequences[i];

        lesson->loss += share * learn_example(f, states + rows.start * f->head.width,
                                              span_length(rows), taken.examples[i]->label, share);
    }
    return states && learner_backward(loop->network.learner, err);
}

static bool validate(struct loop *loop, struct verdict *verdict, struct error *err)
{
    struct finetuning *f = finetuning_of(loop);
    const struct batch *batch = &loop->network.learner->batch;
    struct selection all = loop->split.validation, taken;
    struct confusion confusion;
    bool ok = confusion_init(&confusion, &f->head, err);

    for (struct selection rest = all; ok && rest.count > 0;) {
        const float *states = forward(f, &rest, &taken, (struct dropouts){0}, err);

        ok = states && workbench_pulse(&loop->bench, err, "validating: %zu of %zu programs",
                                       all.count - rest.count, all.count);
        if (ok)
            confusion_add(&confusion, taken, batch, states);
    }
    if (ok)
        *verdict = (struct verdict){confusion_loss(&confusion), confusion_macro_f1(&confusion)};
    confusion_release(&confusion);
    return ok;
}

static bool publish(struct loop *loop, struct error *err)
{
    struct finetuning *f = finetuning_of(loop);
    json_t *metadata = classifier_metadata(&f->head, f->model, f->max_tokens, err);

    file_sweep_beside(f->output);
    return metadata && parameters_save_best(&loop->network.parameters, f->output, metadata, err);
}

/* A daemon may be serving the output, and it may be the earlier classifier: so only at the end. */
static const struct task classification = {learn, validate, publish, .classifies = true};

/* Small enough to train whole in minutes. */
static bool is_small(const struct model_config *config)
{
    return config->layers * config->hidden * (4 * config->hidden + 2 * config->intermediate) <=
           5000000;
}

static bool choose_first_learning(size_t *level, size_t layers, const struct model_config *config,
                                  struct error *err)
{
    enum { SYZPILOT_LAYERS = 2 };

    if (layers == LAYERS_BY_SIZE)
        layers =
            is_small(config) ? LAYERS_AND_EMBEDDINGS : min_size(SYZPILOT_LAYERS, config->layers);
    *level = layers == LAYERS_AND_EMBEDDINGS ? 0 : config->layers + 1 - layers;
    return layers == LAYERS_AND_EMBEDDINGS || layers <= config->layers ||
           error_set(err, ERROR_INVALID, "--layers is %zu, but the model has %zu", layers,
                     config->layers);
}

static void complete_recipe(struct loop *loop, const struct model_config *config,
                            size_t first_learning)
{
    struct recipe *r = &loop->recipe;
    bool head_only = first_learning > config->layers, small = is_small(config);

    if (r->batch == 0)
        r->batch = small ? 16 : 32;
    if (r->learning_rate == 0)
        r->learning_rate = head_only ? 1e-2 : small ? 5e-4 : 1e-4;

    size_t epoch = loop_epoch(loop);
    if (r->steps == 0 && r->epochs > 0)
        r->steps = (size_t)ceil(r->epochs * (double)epoch);
    if (r->steps == 0)
        r->steps = small || head_only ? min_size(max_size(12 * epoch, 600), 4000)
                                      : min_size(10 * epoch, 1000);
    if (r->validate_every == 0)
        r->validate_every = divide_up(r->steps, 20);
}

static bool read_examples(struct finetuning *f, const struct run *run, struct error *err)
{
    struct loop *loop = &f->loop;
    size_t most = f->model->config.max_tokens;

    if (!choose_max_tokens(&f->max_tokens, run, f->earlier ? f->earlier->max_tokens : most, most,
                           err) ||
        (f->earlier && !labels_inherit(&f->labels, &f->earlier->head, err)) ||
        !dataset_read(&loop->dataset, run, f->model->tokenizer, f->max_tokens, &f->labels, err))
        return false;
    if (f->labels.count < 2)
        return error_set(err, ERROR_INVALID,
                         "every program has the label \"%s\", and a classifier needs two",
                         f->labels.list[0].name);
    for (size_t i = f->labels.inherited; f->earlier && i < f->labels.count; i++)
        log_info("adding the label \"%s\"", f->labels.list[i].name);
    return split_init(&loop->split, &loop->dataset, loop->recipe.validation, err);
}

/* A new label's row starts as zeros, which favours no program. */
static bool add_head(struct finetuning *f, struct error *err)
{
    size_t classes = f->labels.class_count, hidden = f->model->config.hidden;
    const struct group *group =
        parameters_add(&f->loop.network.parameters, head_tensors(classes, hidden), true, err);

    f->pooled = memory_new(2 * hidden, sizeof *f->pooled, err);
    if (!group || !f->pooled)
        return false;

    float *values = group_plane(group, PLANE_VALUES),
          *gradients = group_plane(group, PLANE_GRADIENTS);
    f->head = (struct head){
        values, values + classes * hidden, classes, hidden, f->labels.list, f->labels.count};
    f->head_gradients =
        (struct head_gradients){gradients, gradients + classes * hidden, f->pooled + hidden};
    if (f->earlier) {
        const struct head *old = &f->earlier->head;

        memcpy(f->head.weights, old->weights, old->class_count * hidden * sizeof *values);
        memcpy(f->head.bias, old->bias, old->class_count * sizeof *values);
    }
    return true;
}

/* What the earlier classifier changed is saved again, even where it learns no more. */
static size_t first_saved(const struct finetuning *f, size_t first_learning)
{
    for (size_t level = 0; f->earlier && level < first_learning; level++) {
        struct tensor_group part = level_tensors(&f->earlier->weights, level);

        if (tensor_group_count_in(&part, f->earlier->file) > 0)
            return level;
    }
    return first_learning;
}

static bool build(struct finetuning *f, size_t first_learning, struct error *err)
{
    struct network *network = &f->loop.network;
    struct weights names = {.config = &f->model->config, .prefix = ""};

    return network_init(network, &names, first_saved(f, first_learning), first_learning, err) &&
           network_read(network, &f->model->weights, err) &&
           (!f->earlier || network_read(network, &f->earlier->weights, err)) && add_head(f, err);
}

static bool identify(struct finetuning *f, struct error *err)
{
    const char *fingerprint = model_fingerprint(f->model, err);
    struct digest digest = {0};
    char earlier[DIGEST_HEX_SIZE];

    if (!fingerprint || (f->earlier && !safetensors_digest(f->earlier->file, &digest, err)))
        return false;
    digest_to_hex(earlier, &digest);
    return loop_identify(&f->loop,
                         json_pack("{ss ss sI so}", "--model", fingerprint, "--classifier", earlier,
                                   "--layers", (json_int_t)f->loop.network.first_learning, "labels",
                                   labels_names(&f->labels)),
                         err);
}

static bool freeze(struct finetuning *f, struct error *err)
{
    size_t first_learning = f->loop.network.first_learning;
    struct frozen_plan plan = {
        .path = f->frozen_path,
        .dataset = &f->loop.dataset,
        .model = f->model,
        .changes = f->earlier ? &f->earlier->weights : NULL,
        .layers = first_learning - 1,
    };

    if (first_learning == 0)
        return true;
    if (loop_digest(&f->loop, &plan.identity, err))
        f->frozen = frozen_new(&plan, &f->loop.bench, err);
    return f->frozen != NULL;
}

/* The output is replaced without asking, so it must not be something else by a slip. */
static bool check_output(const struct destination *to, struct error *err)
{
    return to->overwrite || access(to->path, F_OK) != 0 || is_classifier_file(to->path) ||
           error_set(err, ERROR_INVALID,
                     "%s is there and is not a classifier; --overwrite replaces it", to->path);
}

static bool set_up(struct finetuning *f, const struct run *run, const struct destination *to,
                   size_t layers, struct error *err)
{
    const struct model_config *config = &f->model->config;
    struct loop *loop = &f->loop;
    size_t first_learning;

    loop->checkpoint = memory_format(err, "%s.checkpoint", to->path);
    f->frozen_path = memory_format(err, "%s.frozen", to->path);
    if (!loop->checkpoint || !f->frozen_path || !check_output(to, err) ||
        !choose_first_learning(&first_learning, layers, config, err) || !read_examples(f, run, err))
        return false;
    complete_recipe(loop, config, first_learning);
    return workbench_init(&loop->bench, run, config, PRECISION_F32, err) &&
           build(f, first_learning, err) && identify(f, err) &&
           file_make_folders_for(to->path, err) && loop_resume(loop, to->overwrite, err) &&
           freeze(f, err);
}

json_t *finetune(const struct run *run, struct recipe recipe, const struct destination *to,
                 struct model *model, const char *earlier, size_t layers, struct error *err)
{
    struct finetuning f = {
        .loop = {&classification, .recipe = recipe, .start_competes = earlier != NULL},
        .output = to->path,
        .model = model,
        .earlier = earlier ? classifier_file_open(earlier, earlier, model, err) : NULL,
    };
    bool ready = (!earlier || f.earlier) && set_up(&f, run, to, layers, err);
    json_t *report = ready ? loop_run(&f.loop, err) : NULL;

    if (report)
        unlink(f.frozen_path);
    frozen_free(f.frozen);
    free(f.frozen_path);
    free(f.pooled);
    loop_release(&f.loop);
    labels_release(&f.labels);
    classifier_file_close(f.earlier);
    return report;
}
