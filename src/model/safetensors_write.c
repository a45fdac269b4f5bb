#include "syzencoder/model/safetensors.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <nettle/sha2.h>
#include <stdlib.h>
#include <string.h>

static void append(struct tensor_list *list, const char *name, struct listed_tensor tensor)
{
    struct error ignored;
    struct listed_tensor *tensors =
        memory_grow(list->tensors, &list->capacity, list->count + 1, sizeof *tensors, &ignored);

    if (!tensors) {
        list->failed = true;
        return;
    }
    list->tensors = tensors;
    tensors[list->count] = tensor;
    snprintf(tensors[list->count++].name, TENSOR_NAME_SIZE, "%s", name);
}

void tensor_list_add(struct tensor_list *list, const char *name, struct shape shape,
                     const float *values)
{
    append(list, name, (struct listed_tensor){.shape = shape, .values = values});
}

void tensor_list_add_u64(struct tensor_list *list, const char *name, size_t count,
                         const uint64_t *values)
{
    append(list, name,
           (struct listed_tensor){.shape = vector_shape(count), .values = values, .is_u64 = true});
}

void tensor_list_release(struct tensor_list *list)
{
    free(list->tensors);
    *list = (struct tensor_list){0};
}

static size_t size_in_bytes(const struct listed_tensor *tensor)
{
    return shape_size(tensor->shape) * (tensor->is_u64 ? sizeof(uint64_t) : sizeof(float));
}

static void write_entry(struct buffer *out, const struct listed_tensor *tensor, size_t offset)
{
    json_write_string(out, tensor->name, strlen(tensor->name));
    buffer_printf(out, ":{\"dtype\":\"%s\",\"shape\":[", tensor->is_u64 ? "U64" : "F32");
    if (tensor->shape.rank == 2)
        buffer_printf(out, "%zu,", tensor->shape.rows);
    buffer_printf(out, "%zu],\"data_offsets\":[%zu,%zu]}", tensor->shape.columns, offset,
                  offset + size_in_bytes(tensor));
}

json_t *safetensors_own_metadata(const char *format, json_t *own)
{
    return json_merged(json_pack("{so ss ss}", "checksum", json_sprintf("%0*d", 2 * DIGEST_SIZE, 0),
                                 "format", format, "format_version", "2"),
                       own);
}

static void fill_checksum(struct buffer *header, const struct tensor_list *list)
{
    struct sha256_ctx hash;
    struct digest digest;
    char hex[DIGEST_HEX_SIZE];

    sha256_init(&hash);
    sha256_update(&hash, header->size - SAFETENSORS_CHECKSUM_END,
                  (const uint8_t *)header->data + SAFETENSORS_CHECKSUM_END);
    for (size_t i = 0; i < list->count; i++)
        sha256_update(&hash, size_in_bytes(&list->tensors[i]), list->tensors[i].values);
    sha256_digest(&hash, DIGEST_SIZE, digest.bytes);
    digest_to_hex(hex, &digest);
    memcpy(header->data + SAFETENSORS_CHECKSUM_START, hex, sizeof hex - 1);
}

static void write_header(struct buffer *out, const struct tensor_list *list, json_t *metadata)
{
    bool checked = json_object_get(metadata, "checksum") != NULL;
    uint64_t size = 0;

    out->failed = list->failed;
    buffer_append(out, &size, sizeof size);
    buffer_puts(out, "{\"__metadata__\":");
    json_write(out, metadata);
    for (size_t i = 0, offset = 0; i < list->count; offset += size_in_bytes(&list->tensors[i++])) {
        buffer_puts(out, ",");
        write_entry(out, &list->tensors[i], offset);
    }
    buffer_puts(out, "}");
    /* Readers that map the file want the tensors aligned. */
    buffer_append(out, "        ", round_up(out->size, 8) - out->size);
    size = out->size - sizeof size;
    if (out->failed)
        return;
    memcpy(out->data, &size, sizeof size);
    if (checked)
        fill_checksum(out, list);
}

static bool write_file(const char *path, const struct buffer *header,
                       const struct tensor_list *list, struct error *err)
{
    struct staged_file staged;
    bool ok = file_stage(&staged, path, header->data, header->size, err);

    for (size_t i = 0; ok && i < list->count; i++)
        ok = file_write(staged.fd, path, list->tensors[i].values, size_in_bytes(&list->tensors[i]),
                        err);
    ok = ok && file_publish(&staged, path, err);
    file_unstage(&staged);
    return ok;
}

bool safetensors_write(const char *path, const struct tensor_list *list, json_t *metadata,
                       struct error *err)
{
    struct buffer header = {0};

    write_header(&header, list, metadata);

    bool ok = buffer_check(&header, err) && write_file(path, &header, list, err);
    buffer_release(&header);
    return ok;
}

bool safetensors_serialize(struct buffer *out, const struct tensor_list *list, json_t *metadata,
                           struct error *err)
{
    write_header(out, list, metadata);
    for (size_t i = 0; i < list->count; i++)
        buffer_append(out, list->tensors[i].values, size_in_bytes(&list->tensors[i]));
    return buffer_check(out, err);
}
