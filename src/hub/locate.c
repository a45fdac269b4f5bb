#include "syzencoder/hub/locate.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* From the program's own folder: in a build, and in an installation that may have been moved. */
static const char *const nearby[] = {"bundled/" BUNDLED_MODEL,
                                     "../share/syzencoder/" BUNDLED_MODEL};

static bool holds_model(const char *folder)
{
    char path[PATH_MAX];

    return snprintf(path, sizeof path, "%s/config.json", folder) < PATH_MAX &&
           access(path, F_OK) == 0;
}

static char *locate_bundled(struct error *err)
{
    static const char installed[] = PKGDATADIR "/" BUNDLED_MODEL;
    char program[PATH_MAX], candidate[PATH_MAX], folder[PATH_MAX];
    const char *home = realpath("/proc/self/exe", program) ? dirname(program) : NULL;

    for (size_t i = 0; home && i < COUNT_OF(nearby); i++) {
        if (snprintf(candidate, sizeof candidate, "%s/%s", home, nearby[i]) < PATH_MAX &&
            realpath(candidate, folder) && holds_model(folder))
            return memory_format(err, "%s", folder);
    }
    if (holds_model(installed))
        return memory_format(err, "%s", installed);
    error_set(err, ERROR_NOT_FOUND, "the bundled model is neither beside the program nor in %s",
              installed);
    return NULL;
}

char *model_locate(const char *model, const char *revision, const atomic_bool *stop,
                   struct error *err)
{
    bool bundled = strcmp(model, BUNDLED_MODEL) == 0 && !holds_model(model);

    return bundled ? locate_bundled(err) : hub_locate(model, revision, stop, err);
}
