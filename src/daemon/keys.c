#include "daemon.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/key.h"

#include <stdlib.h>
#include <unistd.h>

static bool read_key(char **key, const char *file, const char *credential, struct error *err)
{
    const char *credentials = environment_get("CREDENTIALS_DIRECTORY", NULL);

    if (file)
        return (*key = key_read(file, err)) != NULL;
    if (!credentials)
        return true;

    char *path = memory_format(err, "%s/%s", credentials, credential);
    bool ok = path && (access(path, F_OK) != 0 || (*key = key_read(path, err)));
    free(path);
    return ok;
}

bool keys_read(struct keys *keys, const struct settings *settings, struct error *err)
{
    return read_key(&keys->api, settings->api_key_file, "api-key", err) &&
           read_key(&keys->admin, settings->admin_key_file, "admin-key", err);
}

void keys_release(struct keys *keys)
{
    free(keys->api);
    free(keys->admin);
}
