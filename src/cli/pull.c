#include "command.h"
#include "interrupt.h"
#include "syzencoder/hub/locate.h"

#include <stdlib.h>

static struct settings {
    char *model;
    char *revision;
} settings;

static const struct option_spec specs[] = {
    {"model", OPTION_TEXT, offsetof(struct settings, model), "NAME", HUB_DEFAULT_MODEL,
     .help = "Download this model if no NAME is given."},
    {"revision", OPTION_TEXT, offsetof(struct settings, revision), "REVISION",
     .help = "Use this branch, tag or commit on the hub. The default is main, or SyzEncoder's "
             "pinned commit."},
    {0},
};

static enum outcome pull(struct operands operands, struct error *err)
{
    const char *model = operands.count > 0 ? operands.values[0] : settings.model;
    char *folder = model_locate(model ? model : "", settings.revision, interrupt_watch(), err);

    if (!folder)
        return OUTCOME_FAILED;
    puts(folder);
    free(folder);
    return OUTCOME_DONE;
}

const struct command pull_command = {
    .name = "pull",
    .operands = "[NAME]",
    .most_operands = 1,
    .summary = "Download a model into the Hugging Face cache",
    .details = "Downloads a model from the Hugging Face hub, unless it is in the cache, and\n"
               "prints its folder. An interrupted download goes on from where it stopped.\n"
               "\n"
               "HF_HUB_CACHE or HF_HOME moves the cache, HF_ENDPOINT names a mirror, HF_TOKEN\n"
               "or 'hf auth login' opens private models, and HF_HUB_OFFLINE=1 forbids downloads.\n"
               "CURL_CA_BUNDLE or SSL_CERT_FILE names the certificates to trust.\n",
    .options = {{"Flags", specs, &settings}},
    .run = pull,
};
