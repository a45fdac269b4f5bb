/*
 * Learning while serving: stored examples, rounds on a background thread, a gate, and a stack of
 * versions for each classifier. docs/internals/reach.md has the rules.
 *
 * Safe from any thread. All but online_visit() may wait for the disk, so keep them off an event
 * loop.
 */
#pragma once

#include "syzencoder/reach/gate.h"
#include "syzencoder/service/query.h"

enum {
    ONLINE_MOST_HISTORY = 200,
    ONLINE_MOST_CALLS = 30,
    ONLINE_CALL_SIZE = 128,
};

struct online_settings {
    char *folder;
    size_t disk_mb;
    size_t memory_mb;
    size_t round_examples;
    double round_growth;
    double recall;
    bool no_encoder;
    bool change_model;
};

extern const struct option_spec online_options[];

/* Whether the state folder would be accepted. It changes no data. `model` may be NULL. */
bool online_check(const struct online_settings *settings, struct model *model, struct error *err);

/* Makes the folder if need be, and closes it to other users. */
bool online_make_folder(const char *folder, struct error *err);

struct online;

/*
 * Makes the folder if need be, and locks it. One that another process has is ERROR_UNAVAILABLE, and
 * one of another model is ERROR_INVALID. The service must have started, with a classifier folder.
 * It and the settings must outlive the result.
 */
struct online *online_open(struct service *service, const struct online_settings *settings,
                           struct error *err);

/* Called on the rounds' thread, with no lock held, once a new version of `name` serves. */
typedef void online_listener(const char *name, void *data);

/* Starts the rounds. `listener` may be NULL. */
bool online_start(struct online *online, online_listener *listener, void *data, struct error *err);

/* Ends the rounds, even in the middle of one. The other functions still work afterwards. */
void online_stop(struct online *online);

/* Stops it too. */
void online_close(struct online *online);

struct online_example {
    struct text program;
    size_t label;               /* how many waypoints it passed; 0 for a negative */
    const uint8_t *call_labels; /* the same for each of its calls, or NULL */
    double weight;              /* how many programs of the stream it stands for; 0 is as 1 */
};

struct online_batch {
    const struct online_example *examples;
    size_t count;
    size_t waypoints;           /* how many there are, or 0 if the labels must show it */
    const char *const *targets; /* [waypoints] functions, or NULL */
    bool skip_bad;              /* leave out what is no program, in place of refusing the batch */
    bool replace;               /* set the labels of known programs, even to lower ones */
};

struct online_receipt {
    size_t accepted; /* repeated programs too */
    size_t added;    /* of those, the new ones */
    size_t total;    /* distinct programs that the classifier now has */
};

/*
 * Stores all of the batch durably, or none. A program counts once, with its deepest label. The
 * first positive fixes the waypoints and targets. What is wrong with a batch is ERROR_INVALID
 * or ERROR_TOO_LARGE; after any other error it may be sent again.
 */
bool online_add(struct online *online, const char *name, const struct online_batch *batch,
                struct online_receipt *receipt, struct error *err);

enum online_state { ONLINE_WAITING, ONLINE_TRAINING, ONLINE_IDLE };
enum online_event {
    ONLINE_PROMOTED,
    ONLINE_REJECTED,
    ONLINE_UPLOADED,
    ONLINE_ROLLED_BACK,
    ONLINE_WITHDRAWN,
};

/* Indexed by their enums, and ending with NULL. */
extern const char *const online_state_names[];
extern const char *const online_event_names[];

/* Times are in seconds since 1970. */
struct online_summary {
    char name[CLASSIFIER_NAME_SIZE];
    size_t waypoints; /* as fixed, or else the deepest label so far */
    size_t examples, positives;
    size_t promotions, rejections;
    enum online_state state;
    bool failing; /* its last round ended in an error, and will be tried again */
    char reason[GATE_REASON_SIZE];

    char version[CLASSIFIER_VERSION_SIZE]; /* empty until one serves */
    double trained_at;
    struct reach_metrics metrics; /* its newest score */
    bool skip_suspended;
};

/* Seconds since its version was trained, or NaN if none serves. */
double online_age(const struct online_summary *summary);

/* What is known of a classifier without a state folder. */
struct online_summary online_summarize_file(const struct classifier *classifier);

struct online_entry {
    enum online_event event;
    double at;
    char version[CLASSIFIER_VERSION_SIZE];
    char reason[GATE_REASON_SIZE];
    size_t examples, positives; /* that were stored then */
    double seconds;             /* that its round took */
    struct reach_metrics metrics;
    struct reach_metrics predecessor; /* on the same examples */
};

struct online_call {
    char name[ONLINE_CALL_SIZE];
    double weight;
};

struct online_status {
    struct online_summary summary;
    struct online_entry history[ONLINE_MOST_HISTORY]; /* oldest first */
    size_t history_count;
    struct online_call calls[ONLINE_MOST_CALLS]; /* by attribution over recent positives */
    size_t call_count;
    const char *targets[REACH_MOST_WAYPOINTS]; /* [summary.waypoints], or all NULL */
    char target_text[];
};

/* Release it with free(). ERROR_NOT_FOUND if the name has neither examples nor a classifier. */
struct online_status *online_status(struct online *online, const char *name, struct error *err);

/* Calls `visit` for each classifier, in order of name, under a lock that is never held for long. */
void online_visit(struct online *online,
                  void (*visit)(const struct online_summary *summary, void *data), void *data);

/* As classifiers_put(), and keeps what it replaces for a rollback. */
struct classifier *online_put(struct online *online, const char *name, struct text file,
                              struct error *err);

/* As classifiers_delete(), with the examples and the history too. */
bool online_delete(struct online *online, const char *name, struct error *err);

/* Serves the version before. ERROR_INVALID if there is none. */
bool online_rollback(struct online *online, const char *name, struct error *err);

/* Call it after classifiers_scan(). Records new files as uploads, and missing ones as withdrawn. */
void online_rescan(struct online *online);
