#include "syzencoder/model/safetensors.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"

#include <nettle/sha2.h>
#include <string.h>
#include <sys/uio.h>

static void add(struct tensor_list *list, const char *name, const char *type, struct shape shape,
                struct iovec part)
{
    struct buffer *out = &list->entries;

    buffer_puts(out, ",");
    json_write_string(out, name, strlen(name));
    buffer_printf(out, ":{\"dtype\":\"%s\",\"shape\":[", type);
    if (shape.rank == 2)
        buffer_printf(out, "%zu,", shape.rows);
    buffer_printf(out, "%zu],\"data_offsets\":[%zu,%zu]}", shape.columns, list->bytes,
                  list->bytes + part.iov_len);
    buffer_append(&list->parts, &part, sizeof part);
    list->bytes += part.iov_len;
}

void tensor_list_add(struct tensor_list *list, const char *name, struct shape shape,
                     const float *values)
{
    add(list, name, "F32", shape,
        (struct iovec){(void *)values, shape_size(shape) * sizeof *values});
}

void tensor_list_add_u64(struct tensor_list *list, const char *name, size_t count,
                         const uint64_t *values)
{
    add(list, name, "U64", vector_shape(count),
        (struct iovec){(void *)values, count * sizeof *values});
}

json_t *safetensors_own_metadata(const char *format, json_t *own)
{
    return json_merged(json_pack("{so ss ss}", "checksum", json_sprintf("%0*d", 2 * DIGEST_SIZE, 0),
                                 "format", format, "format_version", "2"),
                       own);
}

static void fill_checksum(struct buffer *header, const struct iovec *parts, size_t count)
{
    struct sha256_ctx hash;
    struct digest digest;
    char hex[DIGEST_HEX_SIZE];

    sha256_init(&hash);
    sha256_update(&hash, header->size - SAFETENSORS_CHECKSUM_END,
                  (const uint8_t *)header->data + SAFETENSORS_CHECKSUM_END);
    for (size_t i = 0; i < count; i++)
        sha256_update(&hash, parts[i].iov_len, parts[i].iov_base);
    sha256_digest(&hash, DIGEST_SIZE, digest.bytes);
    digest_to_hex(hex, &digest);
    memcpy(header->data + SAFETENSORS_CHECKSUM_START, hex, sizeof hex - 1);
}

/* Takes `metadata` and the list's entries. Returns how many parts follow: none after a failure. */
static size_t write_header(struct buffer *out, struct tensor_list *list, json_t *metadata)
{
    bool checked = json_object_get(metadata, "checksum") != NULL;
    size_t count = list->parts.size / sizeof(struct iovec);
    uint64_t size = 0;

    out->failed = list->entries.failed || list->parts.failed;
    buffer_append(out, &size, sizeof size);
    buffer_puts(out, "{\"__metadata__\":");
    json_write(out, metadata);
    buffer_append(out, list->entries.data, list->entries.size);
    buffer_release(&list->entries);
    buffer_puts(out, "}");
    /* Readers that map the file want the tensors aligned. */
    buffer_append(out, "        ", round_up(out->size, 8) - out->size);
    size = out->size - sizeof size;
    if (out->failed)
        return 0;
    memcpy(out->data, &size, sizeof size);
    if (checked)
        fill_checksum(out, (const void *)list->parts.data, count);
    return count;
}

bool safetensors_write(const char *path, struct tensor_list *list, json_t *metadata,
                       struct error *err)
{
    const struct iovec *parts = (const void *)list->parts.data;
    struct buffer header = {0};
    size_t count = write_header(&header, list, metadata);
    bool ok = buffer_check(&header, err);

    if (ok) {
        struct staged_file staged;

        ok = file_stage(&staged, path, header.data, header.size, err);
        for (size_t i = 0; ok && i < count; i++)
            ok = file_write(staged.fd, path, parts[i].iov_base, parts[i].iov_len, err);
        ok = ok && file_publish(&staged, path, err);
        file_unstage(&staged);
    }
    buffer_release(&header);
    buffer_release(&list->parts);
    return ok;
}

bool safetensors_serialize(struct buffer *out, struct tensor_list *list, json_t *metadata,
                           struct error *err)
{
    const struct iovec *parts = (const void *)list->parts.data;

    for (size_t i = 0, count = write_header(out, list, metadata); i < count; i++)
        buffer_append(out, parts[i].iov_base, parts[i].iov_len);
    buffer_release(&list->parts);
    return buffer_check(out, err);
}
