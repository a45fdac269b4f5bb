#include "state.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ENDING ".campaign"

enum { LEAST_FINDS = 20 }; /* with fewer, the network knows too little to choose */

/* In calls, what it costs to start any program. One that blocks costs this many programs more. */
static const float start_cost = 10, blocking_cost = 3;

struct campaign {
    struct campaign_state *state;  /* NULL if the slot is free */
    struct campaign_status status; /* has no name if the slot is free */
};

struct campaigns {
    struct file_path folder;
    pthread_mutex_t lock;        /* of all that follows */
    pthread_mutex_t status_lock; /* also held, inside the other, to change a status */
    struct campaign slots[CAMPAIGNS_MOST];
    struct clues clues[OUTLINE_MOST_CALLS];
};

static struct file_path path_of(const struct campaigns *all, const char *name)
{
    return path_format("%s/%s" ENDING, all->folder.text, name);
}

/* The empty name finds a free slot. */
static struct campaign *find(struct campaigns *all, const char *name)
{
    for (struct campaign *campaign = all->slots; campaign < all->slots + CAMPAIGNS_MOST;
         campaign++) {
        if (strcmp(campaign->status.name, name) == 0)
            return campaign;
    }
    return NULL;
}

static void publish_status(struct campaigns *all, struct campaign *campaign, const char *name)
{
    pthread_mutex_lock(&all->status_lock);
    snprintf(campaign->status.name, sizeof campaign->status.name, "%s", name);
    if (campaign->state) {
        campaign->status.executions = campaign->state->executions;
        campaign->status.finds = campaign->state->finds;
        chooser_report(&campaign->state->chooser, &campaign->status);
    }
    pthread_mutex_unlock(&all->status_lock);
}

/* A file that did not open is tried again, so that the caller hears what is wrong with it. */
static struct campaign *get(struct campaigns *all, const char *name, bool creates,
                            struct error *err)
{
    if (!service_check_name("campaign", name, err))
        return NULL;

    struct campaign *campaign = find(all, name);
    if (campaign)
        return campaign;

    struct file_path path = path_of(all, name);
    struct campaign_state *state = state_open(path.text, err);
    bool is_absent = !state && err->kind == ERROR_NOT_FOUND;
    if (is_absent && !creates)
        error_set(err, ERROR_NOT_FOUND, "no campaign is named %s", name);
    else if (!(campaign = find(all, "")))
        error_set(err, ERROR_INVALID, "there are already %d campaigns: delete one", CAMPAIGNS_MOST);
    else if (is_absent && state_create(path.text, err))
        state = state_open(path.text, err);
    if (!campaign || !state) {
        state_close(state);
        return NULL;
    }
    campaign->state = state;
    publish_status(all, campaign, name);
    return campaign;
}

struct campaigns *campaigns_open(const char *folder, struct error *err)
{
    struct campaigns *all = memory_new(1, sizeof *all, err);
    DIR *listing = all ? opendir(folder) : NULL;

    if (!listing) {
        if (all)
            error_from_errno(err, "cannot open %s", folder);
        free(all);
        return NULL;
    }
    all->folder = path_format("%s", folder);
    pthread_mutex_init(&all->lock, NULL);
    pthread_mutex_init(&all->status_lock, NULL);
    for (struct dirent *file; (file = readdir(listing));) {
        char *ending = strrchr(file->d_name, '.');
        struct error refusal;

        file_sweep(dirfd(listing), file->d_name);
        if (!ending || strcmp(ending, ENDING) != 0)
            continue;
        if (!get(all, path_format("%.*s", (int)(ending - file->d_name), file->d_name).text, false,
                 &refusal))
            log_warning("%s is not used: %s", file->d_name, refusal.message);
    }
    closedir(listing);
    return all;
}

void campaigns_close(struct campaigns *all)
{
    if (!all)
        return;
    for (size_t i = 0; i < CAMPAIGNS_MOST; i++)
        state_close(all->slots[i].state);
    pthread_mutex_destroy(&all->lock);
    pthread_mutex_destroy(&all->status_lock);
    free(all);
}

static void train(struct campaign_state *state, const struct outline *execution,
                  struct clues *clues)
{
    bool found = false;

    clues_gather(clues, execution, &state->history);
    for (size_t i = 0; i < execution->features.call_count; i++) {
        network_learn(&state->network, &clues[i], execution->calls[i].found > 0, &state->random);
        found |= execution->calls[i].found > 0;
    }
    state->executions++;
    state->finds += found;
    chooser_observe(&state->chooser, execution->identity, found);
}

/* The history changes last, so the network sees these programs as it would have when choosing. */
bool campaigns_learn(struct campaigns *all, const char *name, const struct outline *executions,
                     size_t count, struct error *err)
{
    pthread_mutex_lock(&all->lock);

    struct campaign *campaign = get(all, name, true, err);
    if (campaign) {
        for (size_t i = 0; i < count; i++)
            train(campaign->state, &executions[i], all->clues);
        for (size_t i = 0; i < count; i++)
            clues_note(&campaign->state->history, &executions[i]);
        publish_status(all, campaign, name);
    }
    pthread_mutex_unlock(&all->lock);
    return campaign != NULL;
}

static float score(const struct campaign_state *state, const struct outline *program,
                   struct clues *clues)
{
    float blocks = clues_gather(clues, program, &state->history), finds = 0;
    size_t calls = program->features.call_count;

    for (size_t i = 0; i < calls; i++)
        finds += network_predict(&state->network, &clues[i]);
    return finds / (((float)calls + start_cost) * (1 + blocking_cost * blocks));
}

bool campaigns_choose(struct campaigns *all, const char *name, struct choice *choices,
                      const struct outline *programs, size_t count, double cost, struct error *err)
{
    pthread_mutex_lock(&all->lock);

    struct campaign *campaign = get(all, name, false, err);
    struct campaign_state *state = campaign ? campaign->state : NULL;
    bool ok = campaign || err->kind == ERROR_NOT_FOUND;

    for (size_t i = 0; i < count; i++)
        choices[i] = (struct choice){
            programs[i].identity, state ? score(state, &programs[i], all->clues) : 0, .run = true};
    if (state) {
        ok = chooser_choose(&state->chooser, choices, count,
                            state->finds < LEAST_FINDS ? INFINITY : cost, &state->random, err);
        publish_status(all, campaign, name);
    }
    pthread_mutex_unlock(&all->lock);
    return ok;
}

bool campaigns_status(struct campaigns *all, const char *name, struct campaign_status *status,
                      struct error *err)
{
    pthread_mutex_lock(&all->lock);

    const struct campaign *campaign = get(all, name, false, err);
    if (campaign)
        *status = campaign->status;
    pthread_mutex_unlock(&all->lock);
    return campaign != NULL;
}

void campaigns_visit(struct campaigns *all, campaign_visitor *visit, void *data)
{
    pthread_mutex_lock(&all->status_lock);
    for (size_t i = 0; i < CAMPAIGNS_MOST; i++) {
        if (*all->slots[i].status.name)
            visit(&all->slots[i].status, data);
    }
    pthread_mutex_unlock(&all->status_lock);
}

bool campaigns_delete(struct campaigns *all, const char *name, struct error *err)
{
    if (!service_check_name("campaign", name, err))
        return false;
    pthread_mutex_lock(&all->lock);

    struct campaign *campaign = find(all, name);
    bool ok =
        file_remove(path_of(all, name).text, err) || (campaign && err->kind == ERROR_NOT_FOUND);
    if (ok && campaign) {
        state_close(campaign->state);
        campaign->state = NULL;
        publish_status(all, campaign, "");
    } else if (!ok && err->kind == ERROR_NOT_FOUND) {
        error_set(err, ERROR_NOT_FOUND, "no campaign is named %s", name);
    }
    pthread_mutex_unlock(&all->lock);
    return ok;
}
