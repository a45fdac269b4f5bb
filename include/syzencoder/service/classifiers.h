/* Classifiers by name, kept in a folder and swapped while they serve. Safe from any thread. */
#pragma once

#include "syzencoder/engine/engine.h"

enum { CLASSIFIER_NAME_SIZE = 101, CLASSIFIER_VERSION_SIZE = 17, CLASSIFIER_MOST_DELETIONS = 1024 };

/* Read-only but for its last three fields, and alive for as long as somebody holds it. */
struct classifier {
    char name[CLASSIFIER_NAME_SIZE];
    char version[CLASSIFIER_VERSION_SIZE]; /* the start of its file's SHA-256 */
    const struct label *labels;            /* [label_count] */
    size_t label_count;
    struct classifier_file *file;
    const struct encoder *encoder; /* the base's, or `derived` */
    struct encoder *derived;
    atomic_size_t holders;
    atomic_bool skip_suspended; /* it fails on recent examples, so `skip` must be false */
    struct reach_metrics score; /* only through the two functions below */
};

/* Its newest score on a stream of examples. Until it has one, that is zeroed. */
struct reach_metrics classifier_score(const struct classifier *classifier);
void classifier_set_score(struct classifier *classifier, const struct reach_metrics *score);

/* Loads a file from anywhere; messages name it `shown_path`. The caller holds the result. */
struct classifier *classifier_load(struct engine *engine, struct model *model, const char *name,
                                   const char *path, const char *shown_path, struct error *err);
struct classifier *classifier_hold(struct classifier *classifier);
void classifier_drop(struct classifier *classifier);

/* Whether it is safe in a path, a URL and a label of a metric. `kind` is for the message. */
bool service_check_name(const char *kind, const char *name, struct error *err);
bool classifier_check_name(const char *name, struct error *err);

bool classifier_find_label(const struct classifier *classifier, const char *name, size_t size,
                           size_t *index, struct error *err);

struct classifiers;

/* Starts empty. With a NULL `folder` it stays so. */
struct classifiers *classifiers_new(struct engine *engine, struct model *model, const char *folder,
                                    struct error *err);
void classifiers_free(struct classifiers *set);

const char *classifiers_folder(const struct classifiers *set);

/*
 * Makes the set match the folder. A file that is refused is logged, and leaves the classifier of
 * its name serving. Fails only if the folder cannot be read.
 */
bool classifiers_scan(struct classifiers *set, struct error *err);

/* Loads one name's file, if it is there and has changed. */
void classifiers_refresh(struct classifiers *set, const char *name);

/* The caller holds the result of both. The second gives NULL without asking why. */
struct classifier *classifiers_find(struct classifiers *set, const char *name, struct error *err);
struct classifier *classifiers_peek(struct classifiers *set, const char *name);

/* Lets `explain`, which may be NULL, improve the error of classifiers_find(). Not thread-safe. */
typedef void classifier_explainer(const char *name, void *data, struct error *err);
void classifiers_on_absence(struct classifiers *set, classifier_explainer *explain, void *data);

/* Calls `visit` for each, in order of name, with the set locked. */
void classifiers_visit(struct classifiers *set,
                       void (*visit)(const struct classifier *classifier, void *data), void *data);

/* A change that no user asked for. */
struct classifier_change {
    /* Called once the file is checked and on disk, and before it serves. A failure stops it. */
    bool (*commit)(const struct classifier *next, void *data, struct error *err);
    void *data;
    bool keep_old; /* the file that serves has no other copy */
};

/*
 * Checks a file, stores it durably and serves it, or changes nothing. The caller holds the result.
 * `change` may be NULL. With one, a file in the way that does not serve, or is to be kept, is
 * renamed to NAME.safetensors.aside-N.
 */
struct classifier *classifiers_put(struct classifiers *set, const char *name, const void *bytes,
                                   size_t size, const struct classifier_change *change,
                                   struct error *err);

/*
 * Sets `skip_suspended` of one version, which need not serve yet. An empty file beside the
 * classifier's keeps that over a restart.
 */
void classifiers_suspend_skip(struct classifiers *set, const char *name, const char *version,
                              bool suspended);

bool classifiers_delete(struct classifiers *set, const char *name, struct error *err);

/*
 * Replicas drop a classifier only if its name is noted, as classifiers_delete() does. The note goes
 * when the name serves again.
 */
void classifiers_note_deletion(struct classifiers *set, const char *name);

/* With the set locked. */
void classifiers_visit_deletions(struct classifiers *set,
                                 void (*visit)(const char *name, void *data), void *data);
