/*
 * A thread that keeps each task's guidance up to date with its classifier. Guidance is stored
 * before it is sent, so after a crash the same version goes out with the same bytes.
 */
#include "internal.h"

#include "syzencoder/remote/client.h"

#include <string.h>
#include <time.h>

enum { LOOK_SECONDS = 30 }; /* after a failure to make guidance */

/* With nothing to say, as before the first positive, the classifier is asked again later. */
static bool replace(struct syzpilot *pilot, const struct task_record *task,
                    struct guidance_record *guidance, struct classifier *classifier,
                    struct error *err)
{
    bool had_any = *guidance->classifier;

    buffer_release(&guidance->body);
    *guidance = (struct guidance_record){.version = guidance->version};
    if (!guidance_write(&guidance->body, guidance->version + 1, task, classifier, pilot, err))
        return false;
    if (guidance->body.size > 0) {
        guidance->version++;
        memcpy(guidance->classifier, classifier->version, sizeof guidance->classifier);
    } else if (!had_any) {
        return true;
    }

    bool ok = tasks_write_guidance(&pilot->db, guidance, task->run, err);
    pilot->guide.has_news = true;
    client_wake(pilot->guide.client);
    return ok;
}

/* Replaces guidance that is not from the classifier that serves now, whether or not it was sent. */
static bool refresh(const struct task_record *task, void *data, struct error *err)
{
    struct syzpilot *pilot = data;
    struct classifier *classifier = classifiers_peek(pilot->service->classifiers, task->model);
    struct guidance_record guidance = {0};
    bool ok = !classifier || classifier->file->kind != CLASSIFIER_REACH ||
              (tasks_read_guidance(&pilot->db, &guidance, task->run, err) &&
               (strcmp(classifier->version, guidance.classifier) == 0 ||
                replace(pilot, task, &guidance, classifier, err)));

    classifier_drop(classifier);
    buffer_release(&guidance.body);
    return ok || pilot->guide.pacer.stopping;
}

static void *author_run(void *data)
{
    struct syzpilot *pilot = data;

    while (!pilot->guide.pacer.stopping) {
        tasks_visit_guided(&pilot->db, &pilot->addresses.allowed, refresh, pilot);
        sem_timedwait(&pilot->guide.promotions,
                      &(struct timespec){.tv_sec = time(NULL) + LOOK_SECONDS});
    }
    return NULL;
}

bool guide_start(struct syzpilot *pilot, struct error *err)
{
    struct guide *guide = &pilot->guide;

    guide->client = client_new(err);
    if (!guide->client)
        return false;
    pacer_init(&guide->pacer, pilot->service);
    sem_init(&guide->promotions, 0, 0);
    guide->has_author = pthread_create(&guide->author, NULL, author_run, pilot) == 0;
    guide->has_courier = pthread_create(&guide->courier, NULL, courier_run, pilot) == 0;
    return (guide->has_author && guide->has_courier) ||
           error_set(err, ERROR_MEMORY, "cannot start a thread for guidance");
}

void guide_stop(struct guide *guide)
{
    if (!guide->client)
        return;
    pacer_stop(&guide->pacer);
    sem_post(&guide->promotions);
    client_wake(guide->client);
    if (guide->has_author)
        pthread_join(guide->author, NULL);
    if (guide->has_courier)
        pthread_join(guide->courier, NULL);
    client_free(guide->client);
    sem_destroy(&guide->promotions);
    pacer_release(&guide->pacer);
}

void syzpilot_on_promotion(const char *name, void *pilot)
{
    (void)name;
    sem_post(&((struct syzpilot *)pilot)->guide.promotions);
}
