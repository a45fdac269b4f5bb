/*
 * Filling the cache from the hub.
 *
 *   download.c      which files make a model
 *   blob.c          one file: checking it, and putting it in its place
 *   request.c       one request: redirects, refusals, trying again
 *   headers.c       what a reply says of a file
 *   progress.c      what the user sees meanwhile
 *   environment.c   the variables and the token file, read as `huggingface_hub` reads them
 */
#pragma once

#include "cache.h"
#include "syzencoder/remote/client.h"

/* What the hub says of a file. A mirror may leave out any of the last three. */
struct hub_file {
    const char *name;
    bool absent;
    char commit[HUB_SHA1_DIGITS + 1];     /* or empty */
    char checksum[HUB_SHA256_DIGITS + 1]; /* a SHA-256, a git blob's SHA-1, or empty */
    int64_t size;                         /* or -1 */
};

/* An open file with the first `size` bytes of a hub_file. */
struct blob {
    int fd;
    char path[PATH_MAX];
    int64_t size;
};

/* It is zero until the first bytes of a reply have come. */
struct progress {
    double started_at, shown_at;
    int64_t first; /* the bytes that were there before */
    bool on_terminal;
};

struct download {
    struct snapshot *snapshot;
    const char *revision; /* to ask for: the user's, until the hub has named its commit */
    const atomic_bool *stop;
    struct client *client;
    char *token;              /* or NULL */
    const char *token_source; /* for messages */

    /* The file at hand, and the latest request for it. */
    struct hub_file file;
    struct blob blob;
    struct transfer transfer;
    struct progress progress;
};

/* Downloads what the snapshot lacks, and sets its commit. */
bool hub_download(struct snapshot *snapshot, const atomic_bool *stop, struct error *err);

/* Puts the file, which the hub has described, into the snapshot once its checksum is right. */
bool blob_get(struct download *download, struct error *err);
bool blob_empty(struct blob *blob, struct error *err);

enum hub_wish { HUB_DESCRIBE_FILE, HUB_FILL_BLOB };

/* It tries a few times if the failure may pass. The caller must check the blob. */
bool hub_request(struct download *download, enum hub_wish wish, struct error *err);

/* Takes the commit, checksum and size from one reply. A senseless value counts as missing. */
void hub_headers_describe(struct hub_file *file, const struct transfer *reply, bool redirected);

/* Whether a body that is cut short will be noticed. */
bool hub_headers_delimit_body(const struct transfer *reply);

/* The seconds that the hub wants us to wait before the next request, or 0. */
int64_t hub_headers_pause(const struct transfer *reply);

/* Call the first whenever the blob has grown, and the second at the end of each request. */
void progress_update(struct download *download);
void progress_end(struct download *download);

/* The name of the variable that forbids downloads, or NULL. */
const char *hub_offline_variable(void);

bool hub_find_token(struct download *download, struct error *err);
