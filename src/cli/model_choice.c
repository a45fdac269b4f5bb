#include "model_choice.h"

#include "syzencoder/base/log.h"
#include "syzencoder/hub/locate.h"
#include "syzencoder/results/store.h"

const struct option_spec model_choice_options[] = {
    {"model", OPTION_TEXT, offsetof(struct service_settings, model), "MODEL",
     .help = SERVICE_MODEL_HELP
     " The default is the model that made the classifier or the saved results. Otherwise it is "
     "scout for select, focus, coverage, similar, cluster and finetune --reach, "
     "and " HUB_DEFAULT_MODEL " for the rest."},
    SERVICE_REVISION_OPTION,
    {0},
};

static bool follow_file(struct service_settings *settings, const char *path,
                        const char *fingerprint, struct error *err)
{
    if (!model_find(fingerprint, &settings->model, &settings->revision, err))
        return false;
    if (settings->model)
        log_debug("%s was made with %s", path, settings->model);
    else
        log_info("the model that made %s is neither bundled nor cached, so the default is tried; "
                 "--model names another",
                 path);
    return true;
}

bool model_choose_or(struct service_settings *settings, const char *classifier, const char *store,
                     const char *usual, struct error *err)
{
    char fingerprint[DIGEST_HEX_SIZE];
    bool named = !settings->model && !settings->revision &&
                 (classifier ? classifier_file_names_base(classifier, fingerprint)
                             : store && store_names_model(store, fingerprint));

    if (named && !follow_file(settings, classifier ? classifier : store, fingerprint, err))
        return false;
    if (!settings->model)
        settings->model = memory_format(err, "%s", settings->revision ? HUB_DEFAULT_MODEL : usual);
    return settings->model != NULL;
}
