/* A loaded model with everything that answers queries about it. Both programs start one. */
#pragma once

#include "syzencoder/base/options.h"
#include "syzencoder/model/coverage_head.h"
#include "syzencoder/service/classifiers.h"

/* What one request may ask for. */
struct service_limits {
    size_t programs;
    size_t json_depth;
    size_t json_values;
    size_t reply_bytes;
    size_t windows;
    size_t steps;
    size_t attribution_work; /* tokens times steps */
};

struct service_settings {
    char *model;
    char *revision;
    char *classifier_dir;
    struct device_settings device;
    struct engine_settings engine;
    struct service_limits limits;
};

/* Tables that each fill their part of a struct service_settings. */
extern const struct option_spec service_model_options[];
extern const struct option_spec service_compute_options[];
extern const struct option_spec service_admission_options[]; /* these concern only a server */
extern const struct option_spec service_limit_options[];

/* What the command line's own table for the model shares with the first of those. */
/* clang-format off */
#define SERVICE_MODEL_HELP "Use this model folder, Hugging Face name, scout or mini."
#define SERVICE_REVISION_OPTION \
    {"revision", OPTION_TEXT, offsetof(struct service_settings, revision), "REVISION", \
     .help = "Use this branch, tag or commit on the hub. The default is main, or " \
             "SyzEncoder's pinned commit."}
/* clang-format on */

/* The rows that training has too, each for the field at `offset`. */
/* clang-format off */
#define SERVICE_THREADS_OPTION(offset) \
    {"threads", OPTION_COUNT, offset, "N", "0", \
     "Compute on this many cores, or with 0 on all that are allowed.", .maximum = 1024}
#define SERVICE_KERNELS_OPTION(offset) \
    {"kernels", OPTION_CHOICE, offset, "SET", "auto", \
     "Force an instruction set.", .choices = kernel_set_names}
#define SERVICE_PRODUCTS_OPTION(offset) \
    {"products", OPTION_CHOICE, offset, "SOURCE", "auto", \
     "Force an implementation of matrix products.", .choices = matmul_source_names}
#define SERVICE_CANONICAL_OPTION(offset) \
    {"canonical", OPTION_TRISTATE, offset, \
     .help = "Read programs in a canonical form or, with =false, as text. The default is " \
             "the form that the model or classifier was trained on.", .flag_only = true}
/* clang-format on */

/* The model's coverage head, once a query has asked for it. It never changes after that. */
struct served_head {
    pthread_mutex_t lock; /* held while it loads */
    struct coverage_head head;
    struct linear *linear; /* its weights, packed */
    size_t longest_name;
};

struct service {
    struct service_limits limits;
    struct model *model;
    struct served_head coverage;
    struct device *device; /* the rest are NULL until service_start() */
    struct engine *engine;
    struct classifiers *classifiers;
    struct call_cache *call_cache;
    struct scorer_cache *scorers;
};

/* Finds or downloads the model, which is enough to tokenize. `stop` is as for hub_locate(). */
struct service *service_open(const struct service_settings *settings, const atomic_bool *stop,
                             struct error *err);

/* Whether the model's files and the device would be accepted. It downloads and loads nothing. */
bool service_check(const struct service_settings *settings, struct error *err);

/* Loads the weights and the classifier folder. That folder's name must outlive the service. */
bool service_start(struct service *service, const struct service_settings *settings,
                   struct error *err);

/* Free every query first. */
void service_free(struct service *service);
