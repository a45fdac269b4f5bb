/*
 * Safetensors files. One that is read stays open and is never mapped, so a file that changes
 * underneath us gives an error and not a crash. Reading is safe from any thread. Every error names
 * the file.
 */
#pragma once

#include "syzencoder/base/buffer.h"
#include "syzencoder/base/digest.h"

#include <jansson.h>

enum { TENSOR_NAME_SIZE = 128, SAFETENSORS_PEEK_SIZE = 128 };

struct safetensors;

/* A vector has one row and rank 1. */
struct shape {
    size_t rank;
    size_t rows;
    size_t columns;
};

static inline struct shape vector_shape(size_t length)
{
    return (struct shape){1, 1, length};
}

static inline struct shape matrix_shape(size_t rows, size_t columns)
{
    return (struct shape){2, rows, columns};
}

static inline size_t shape_size(struct shape shape)
{
    return shape.rows * shape.columns;
}

/* `display_name` is for messages. */
struct safetensors *safetensors_open(const char *path, const char *display_name, struct error *err);

/* Reads one or more files as one, which has the metadata of the first. */
struct safetensors *safetensors_open_shards(const char *const *paths, size_t count,
                                            const char *display_name, struct error *err);

void safetensors_close(struct safetensors *file);

const char *safetensors_display_name(const struct safetensors *file);

/* NULL if there is no such key. */
const char *safetensors_metadata(const struct safetensors *file, const char *key);

/* The start of that value in the file at `path`. It is empty if that cannot be read. */
void safetensors_peek(const char *path, const char *key, char value[SAFETENSORS_PEEK_SIZE]);

/* A new value from the JSON text under that key, which is JSON's null if there is none. */
json_t *safetensors_metadata_json(const struct safetensors *file, const char *key,
                                  struct error *err);

/*
 * For our own kinds of file, whose "format" is syzencoder-KIND. Version 1 has no checksum, and that
 * of version 2 is verified. Returns the version, or 0 on failure.
 */
int safetensors_check_format(const struct safetensors *file, const char *format, struct error *err);

size_t safetensors_tensor_count(const struct safetensors *file);

/* Returns whether there is such a tensor. `shape` may be NULL. */
bool safetensors_find(const struct safetensors *file, const char *name, struct shape *shape);

/* Checks that the tensor is there, has that shape and holds F32, F16 or BF16. */
bool safetensors_check(const struct safetensors *file, const char *name, struct shape shape,
                       struct error *err);

/* Checks, then reads as floats. A NaN or an infinity is an error. */
bool safetensors_read(const struct safetensors *file, float *out, const char *name,
                      struct shape shape, struct error *err);

bool safetensors_read_u64(const struct safetensors *file, uint64_t *out, const char *name,
                          size_t count, struct error *err);

/* Of a file that has no shards, as it was opened: its bytes, and its last change since 1970. */
size_t safetensors_size(const struct safetensors *file);
double safetensors_modified(const struct safetensors *file);

/* Appends all of its bytes, even if another file has taken its name. */
bool safetensors_read_whole(const struct safetensors *file, struct buffer *out, struct error *err);

/*
 * The SHA-256 of the file as it was opened. Each further shard's is appended to that, and the pair
 * hashed again. Once it is known, a file that is touched but keeps its bytes can still be read.
 */
bool safetensors_digest(const struct safetensors *file, struct digest *out, struct error *err);

/* Fails if reading would. It may have to hash the file again. */
bool safetensors_check_unchanged(const struct safetensors *file, struct error *err);

/*
 * A file whose header starts like this has a checksum there: the SHA-256 of every byte that follows
 * its 64 digits. Writing fills it in, if the metadata is from safetensors_own_metadata().
 */
#define SAFETENSORS_CHECKSUM_PREFIX "{\"__metadata__\":{\"checksum\":\""

enum {
    SAFETENSORS_CHECKSUM_START = sizeof(uint64_t) + sizeof SAFETENSORS_CHECKSUM_PREFIX - 1,
    SAFETENSORS_CHECKSUM_END = SAFETENSORS_CHECKSUM_START + 2 * DIGEST_SIZE,
};

/* The metadata of such a file of version 2, and then the members of `own`, which it takes. */
json_t *safetensors_own_metadata(const char *format, json_t *own);

/* A zeroed struct is empty. Running out of memory is remembered, and fails the writing. */
struct tensor_list {
    struct buffer entries; /* of the header, each after a comma */
    struct buffer parts;   /* a struct iovec for each tensor's values */
    size_t bytes;          /* in all of those */
};

void tensor_list_add(struct tensor_list *list, const char *name, struct shape shape,
                     const float *values);
void tensor_list_add_u64(struct tensor_list *list, const char *name, size_t count,
                         const uint64_t *values);

/* Replaces `path` atomically. Takes the list, and `metadata`: strings, or NULL for no memory. */
bool safetensors_write(const char *path, struct tensor_list *list, json_t *metadata,
                       struct error *err);

/* The same into an empty buffer. */
bool safetensors_serialize(struct buffer *out, struct tensor_list *list, json_t *metadata,
                           struct error *err);
