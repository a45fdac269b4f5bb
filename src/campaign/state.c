#include "state.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/floats.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "syzencoder campaign"

enum { FORMAT_VERSION = 1 };

/* A write to a hole would end the process if the disk were full, so the file has none. */
static struct campaign_state *map(int fd, const char *path, struct error *err)
{
    void *state = MAP_FAILED;

    errno = posix_fallocate(fd, 0, sizeof(struct campaign_state));
    if (errno == 0)
        state =
            mmap(NULL, sizeof(struct campaign_state), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (state != MAP_FAILED)
        return state;
    error_from_errno(err, "cannot map %s", path);
    return NULL;
}

static bool check_header(int fd, const char *path, struct error *err)
{
    char magic[sizeof MAGIC];
    uint32_t version;

    if (!file_read_at(fd, path, magic, sizeof magic, 0, err) ||
        !file_read_at(fd, path, &version, sizeof version, offsetof(struct campaign_state, version),
                      err))
        return false;
    if (memcmp(magic, MAGIC, sizeof magic) != 0)
        return error_set(err, ERROR_INVALID, "%s is not a campaign's file", path);
    if (version != FORMAT_VERSION)
        return error_set(err, ERROR_INVALID, "%s has version %u, and this release reads version %d",
                         path, version, FORMAT_VERSION);
    return lseek(fd, 0, SEEK_END) == sizeof(struct campaign_state) ||
           error_set(err, ERROR_INVALID, "%s is damaged: it has the wrong size", path);
}

#define IS_FINITE(floats)                                                                          \
    floats_are_finite((const float *)&(floats), sizeof(floats) / sizeof(float))

struct campaign_state *state_open(const char *path, struct error *err)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);

    if (fd < 0) {
        error_from_errno(err, "cannot open %s", path);
        return NULL;
    }

    struct campaign_state *state = check_header(fd, path, err) ? map(fd, path, err) : NULL;
    close(fd);
    if (!state || (IS_FINITE(state->chooser.floats) && IS_FINITE(state->network.floats)))
        return state;
    error_set(err, ERROR_INVALID, "%s is damaged: some of its numbers are not finite", path);
    state_close(state);
    return NULL;
}

bool state_create(const char *path, struct error *err)
{
    struct staged_file staged = {.fd = -1};
    bool ok = file_stage(&staged, path, MAGIC, sizeof MAGIC, err) &&
              (fchmod(staged.fd, 0600) == 0 || error_from_errno(err, "cannot protect %s", path));
    struct campaign_state *state = ok ? map(staged.fd, path, err) : NULL;

    if (state) {
        state->version = FORMAT_VERSION;
        network_init(&state->network, &state->random);
    }
    ok = state && file_publish(&staged, path, err);
    state_close(state);
    file_unstage(&staged);
    return ok;
}

void state_close(struct campaign_state *state)
{
    if (state)
        munmap(state, sizeof *state);
}
