/* Classifiers by name, kept in a folder and swapped while they serve. Safe from any thread. */
#pragma once

#include "syzencoder/engine/engine.h"

enum { CLASSIFIER_NAME_SIZE = 101, CLASSIFIER_VERSION_SIZE = 17 };

/* Read-only, and alive for as long as somebody holds it. */
struct classifier {
    char name[CLASSIFIER_NAME_SIZE];
    char version[CLASSIFIER_VERSION_SIZE]; /* the start of its file's SHA-256 */
    const struct label *labels;            /* [label_count] */
    size_t label_count;
    struct classifier_file *file;
    const struct encoder *encoder; /* the base's, or `derived` */
    struct encoder *derived;
    atomic_size_t holders;
};

/* Loads a file from anywhere; messages name it `shown_path`. The caller holds the result. */
struct classifier *classifier_load(struct engine *engine, struct model *model, const char *name,
                                   const char *path, const char *shown_path, struct error *err);
struct classifier *classifier_hold(struct classifier *classifier);
void classifier_drop(struct classifier *classifier);

bool classifier_check_name(const char *name, struct error *err);

bool classifier_find_label(const struct classifier *classifier, const char *name, size_t size,
                           size_t *index, struct error *err);

struct classifiers;

/* Starts empty. With a NULL `folder` it stays so. */
struct classifiers *classifiers_new(struct engine *engine, struct model *model, const char *folder,
                                    struct error *err);
void classifiers_free(struct classifiers *set);

/*
 * Makes the set match the folder. A file that is refused is logged, and leaves the classifier of
 * its name serving. Fails only if the folder cannot be read.
 */
bool classifiers_scan(struct classifiers *set, struct error *err);

/* The caller holds the result. */
struct classifier *classifiers_find(struct classifiers *set, const char *name, struct error *err);

/* Calls `visit` for each, in order of name, with the set locked. */
void classifiers_visit(struct classifiers *set,
                       void (*visit)(const struct classifier *classifier, void *data), void *data);

/*
 * Checks a file, stores it durably and serves it, or changes nothing. The caller holds the result.
 */
struct classifier *classifiers_put(struct classifiers *set, const char *name, const void *bytes,
                                   size_t size, struct error *err);

bool classifiers_delete(struct classifiers *set, const char *name, struct error *err);
