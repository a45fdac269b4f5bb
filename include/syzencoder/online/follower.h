/* A replica's side of learning: a thread that keeps our classifiers the same as a learner's. */
#pragma once

#include "syzencoder/base/options.h"
#include "syzencoder/service/classifiers.h"

struct follower_settings {
    char *address; /* NULL if this daemon follows none */
    double seconds;
};

extern const struct option_spec follower_options[];

/* Whether the address has a form that can be followed. */
bool follower_check(const struct follower_settings *settings, struct error *err);

struct follower;

/* `key` is for the learner, and may be NULL. The rest must outlive the result. */
struct follower *follower_start(struct classifiers *classifiers,
                                const struct follower_settings *settings, const char *key,
                                struct error *err);

/* Stops it too. */
void follower_free(struct follower *follower);

/* Seconds since it last had all of the learner's classifiers, or else since it started. */
double follower_lag(const struct follower *follower);
