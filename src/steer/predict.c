/* Learns from the pool's coverage, and runs its programs past the predictor in batches. */
#include "internal.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/stop.h"
#include "syzencoder/kernels/tasks.h"

#include <semaphore.h>
#include <stdlib.h>

/* These bound memory. A batch scores each of its distinct calls once, so larger is faster. */
enum { BATCH = 2048, MOST_SAMPLED = 16384, MOST_ADDED_POSITIVES = 32 };

enum { CALLS_IN_A_JOB = 2048 }; /* Ctrl-C waits for one */

struct batch_of_programs {
    uint32_t *programs;
    size_t count;
    struct buffer predictions;
};

struct run {
    const struct pool *pool;
    struct service *service;
    struct backend *backend; /* not the encoder's */

    struct reach_set *known;
    struct reach_function *functions;
    uint32_t *subjects;       /* [function_count] */
    struct buffer *positives; /* [function_count]: those in `known` */
    size_t function_count;
    struct predictor *predictor;

    struct batch_of_programs *batches; /* one for each thread */
};

/* A program that the model cannot read is not `added`. Its coverage still counts. */
static bool add_example(const struct run *run, struct reach_set *set, uint32_t program,
                        struct buffer *text, bool *added, struct error *err)
{
    const struct model *model = run->service->model;
    const struct entry *entry = run->pool->programs[program].entry;
    struct input_options options = {FORM_CALLS, .max_tokens = model->config.max_tokens,
                                    .call_cache = run->service->call_cache};
    struct input input = {0};

    if (!stop_check(run->pool->session->interrupted, err) ||
        !pool_fetch(run->pool, run->pool->programs[program].text, text, err))
        return false;
    *added = input_prepare(&input, model->tokenizer, text->data, text->size, &options, err) &&
             reach_set_add(set, &input, 0, NULL, err);
    input_release(&input);
    if (!*added && err->kind != ERROR_MEMORY && entry)
        log_warning("nothing is predicted for %s: %s", entry->origin.id, err->message);
    return *added || err->kind != ERROR_MEMORY;
}

static void on_ended(void *done)
{
    sem_post(done);
}

/* Through the engine, whose cache has the calls that earlier batches share with this one. */
static bool encode_some(struct engine *engine, struct reach_set *set, struct error *err)
{
    size_t count = min_size(reach_set_unencoded_count(set), CALLS_IN_A_JOB);
    struct job *job = job_new(engine_encoder(engine), err);
    bool ok = job != NULL;
    sem_t done;

    for (size_t i = 0; ok && i < count; i++) {
        struct pooling pooling = reach_set_unencoded(set, i);

        ok = job_add_pooling(job, &pooling, err);
    }
    sem_init(&done, 0, 0);
    ok = ok && engine_submit(engine, job, on_ended, &done, err);
    while (ok && sem_wait(&done) != 0)
        continue;
    sem_destroy(&done);
    ok = ok && job_succeeded(job, err);
    reach_set_mark_encoded(set, ok ? count : 0);
    job_free(job);
    return ok;
}

static bool encode(const struct run *run, struct reach_set *set, struct error *err)
{
    while (reach_set_unencoded_count(set) > 0) {
        if (!stop_check(run->pool->session->interrupted, err) ||
            !encode_some(run->service->engine, set, err))
            return false;
    }
    return true;
}

/* Marks evenly spread observations, and each function's newest positives. */
static void sample(const struct run *run, const struct subject *subjects, uint32_t *examples)
{
    size_t total = run->pool->observed.count, positives = 0;

    for (size_t i = 0; i < run->function_count; i++) {
        struct buffer own = subjects[run->subjects[i]].positives;
        size_t count = LENGTH(own, struct reach_positive);

        for (size_t k = count - min_size(count, MOST_ADDED_POSITIVES); k < count; k++)
            examples[ELEMENTS(own, struct reach_positive)[k].example] = 1;
        positives += count;
    }
    for (size_t i = 0; positives > 0 && i < total; i += divide_up(total, MOST_SAMPLED))
        examples[i] = 1;
}

static bool gather_known(struct run *run, const struct subject *subjects, struct error *err)
{
    const struct pool *pool = run->pool;
    uint32_t *examples = memory_new(pool->observed.count, sizeof *examples, err); /* from 1 */
    struct buffer text = {0};
    bool ok = examples != NULL, added = false;

    if (ok)
        sample(run, subjects, examples);
    for (size_t i = 0; ok && i < pool->observed.count; i++) {
        if (!examples[i])
            continue;
        ok = add_example(run, run->known, pool->observations[i].program, &text, &added, err);
        examples[i] = added ? (uint32_t)reach_set_count(run->known) : 0;
    }
    for (size_t i = 0; ok && i < run->function_count; i++) {
        const struct subject *subject = &subjects[run->subjects[i]];
        struct buffer *own = &run->positives[i];

        for (size_t k = 0; k < LENGTH(subject->positives, struct reach_positive); k++) {
            struct reach_positive positive = ELEMENTS(subject->positives, struct reach_positive)[k];

            positive.example = examples[positive.example];
            if (positive.example-- > 0)
                buffer_append(own, &positive, sizeof positive);
        }
        run->functions[i] =
            (struct reach_function){subject->name, ELEMENTS(*own, struct reach_positive),
                                    LENGTH(*own, struct reach_positive), subject->is_neighbour};
        ok = buffer_check(own, err);
    }
    buffer_release(&text);
    free(examples);
    return ok && encode(run, run->known, err);
}

static bool run_batch(void *context, size_t index, struct error *err)
{
    const struct run *run = context;
    struct batch_of_programs *batch = &run->batches[index];
    struct reach_set *set = reach_set_new(run->service->model->config.hidden, err);
    struct buffer text = {0};
    bool ok = set != NULL, added = false;

    for (size_t i = 0; ok && i < batch->count; i++) {
        ok = add_example(run, set, batch->programs[i], &text, &added, err);
        if (ok && added)
            batch->programs[reach_set_count(set) - 1] = batch->programs[i];
    }
    ok =
        ok && encode(run, set, err) && predictor_run(run->predictor, set, &batch->predictions, err);
    buffer_release(&text);
    reach_set_free(set);
    return ok;
}

static void deal_out(const struct run *run, struct batch_of_programs *batch,
                     struct subject *subjects)
{
    for (size_t i = 0; i < LENGTH(batch->predictions, struct prediction); i++) {
        struct prediction match = ELEMENTS(batch->predictions, struct prediction)[i];

        match.function = run->subjects[match.function];
        match.program = batch->programs[match.program];
        buffer_append(&subjects[match.function].matches, &match, sizeof match);
    }
    buffer_release(&batch->predictions);
}

static bool run_batches(struct run *run, uint32_t *programs, size_t count, struct subject *subjects,
                        struct error *err)
{
    struct session *session = run->pool->session;
    size_t threads = backend_choices(run->backend, PRECISION_F32).threads;
    size_t size = divide_up(count, round_up(divide_up(count, BATCH), threads));
    bool ok = (run->batches = memory_new(threads, sizeof *run->batches, err)) != NULL;

    session->total = count;
    session->done = session->skipped = 0;
    session_notify(session, SESSION_STARTS);
    while (ok && session->done < count) {
        size_t batches = 0;

        for (; batches < threads && session->done < count; batches++) {
            run->batches[batches].programs = programs + session->done;
            session->done += run->batches[batches].count = min_size(size, count - session->done);
        }
        ok = tasks_run(run->backend, batches, run_batch, run, err);
        for (size_t i = 0; i < batches; i++)
            deal_out(run, &run->batches[i], subjects);
        session_notify(session, SESSION_WORKS);
    }
    session_notify(session, SESSION_ENDS);
    free(run->batches);
    return ok;
}

static bool start(struct run *run, const struct coverage_head *head, const struct subject *subjects,
                  struct error *err)
{
    const struct session *session = run->pool->session;

    run->backend =
        backend_new(&session->settings->service.device.cpu, &(struct backend_bounds){0}, err);
    run->known = reach_set_new(run->service->model->config.hidden, err);
    run->functions = memory_new(run->function_count, sizeof *run->functions, err);
    run->positives = memory_new(run->function_count, sizeof *run->positives, err);
    if (!run->backend || !run->known || !run->functions || !run->positives ||
        !gather_known(run, subjects, err))
        return false;
    run->predictor = predictor_new(&(struct predictor_args){run->known, head, run->functions,
                                                            run->function_count, run->backend,
                                                            session->interrupted},
                                   err);
    return run->predictor != NULL;
}

bool predict_subjects(const struct pool *pool, const struct coverage_head *head,
                      struct subject *subjects, size_t count, struct error *err)
{
    struct run run = {pool, pool->session->service,
                      .subjects = memory_new(count, sizeof *run.subjects, err)};
    uint32_t *programs = memory_new(pool->choosable, sizeof *programs, err);
    size_t program_count = 0;
    bool ok = run.subjects && programs;

    for (uint32_t i = 0; ok && i < count; i++) {
        if (!subjects[i].is_settled)
            run.subjects[run.function_count++] = i;
    }
    for (uint32_t i = 0; ok && i < pool->index.count; i++) {
        if (pool->programs[i].entry && !pool->programs[i].is_fully_observed)
            programs[program_count++] = i;
    }
    if (ok && run.function_count > 0 && program_count > 0)
        ok = start(&run, head, subjects, err) &&
             run_batches(&run, programs, program_count, subjects, err);

    for (size_t i = 0; run.positives && i < run.function_count; i++)
        buffer_release(&run.positives[i]);
    predictor_free(run.predictor);
    reach_set_free(run.known);
    backend_free(run.backend);
    free(run.positives);
    free(run.functions);
    free(run.subjects);
    free(programs);
    return ok;
}
