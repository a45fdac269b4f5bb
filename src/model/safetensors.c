#include "syzencoder/model/safetensors.h"

#include "watched_file.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/floats.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are read as they are stored");

#define METADATA_KEY "__metadata__"

/* Far below the format's 100 MB, and far above the 25 KB of a BERT. */
#define MAX_HEADER_SIZE   (8 * MIB)
#define MAX_HEADER_VALUES 500000

enum dtype { F32, F16, BF16, FLOAT_DTYPES };

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [F32] = {"F32", 4}, [F16] = {"F16", 2}, [BF16] = {"BF16", 2}, {"F64", 8},     {"I64", 8},
    {"U64", 8},         {"I32", 4},         {"U32", 4},           {"I16", 2},     {"U16", 2},
    {"I8", 1},          {"U8", 1},          {"BOOL", 1},          {"F8_E4M3", 1}, {"F8_E5M2", 1},
};

struct shard {
    struct watched_file file;
    json_t *header;
    uint64_t data_start;
};

struct tensor {
    struct shard *shard;
    const char *name; /* the header's */
    size_t dtype;
    struct shape shape;
    uint64_t start; /* from the start of the data */
    uint64_t end;
};

struct safetensors {
    char *display_name;
    struct shard *shards; /* most files are one */
    size_t shard_count;
    struct tensor *tensors; /* sorted by name */
    size_t count, capacity;
};

static bool parse_shape(struct shape *shape, uint64_t *elements, const json_t *dimensions)
{
    size_t i;
    const json_t *dimension;

    *shape = (struct shape){json_array_size(dimensions), 1, 1};
    *elements = 1;
    json_array_foreach (dimensions, i, dimension) {
        json_int_t length = json_is_integer(dimension) ? json_integer_value(dimension) : -1;

        if (length < 0 || __builtin_mul_overflow(*elements, length, elements))
            return false;
        shape->rows = shape->columns;
        shape->columns = (size_t)length;
    }
    return json_is_array(dimensions);
}

static bool parse_tensor(struct tensor *tensor, json_t *entry, struct error *err)
{
    const char *name = tensor->name;
    const char *dtype;
    json_t *dimensions;
    json_int_t start;
    json_int_t end;
    uint64_t size;
    json_error_t failure;
    int status = json_unpack_ex(entry, &failure, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape",
                                &dimensions, "data_offsets", &start, &end);

    if (status != 0 && json_error_code(&failure) == json_error_out_of_memory)
        return error_no_memory(err);
    if (status != 0 || !parse_shape(&tensor->shape, &size, dimensions) || start < 0 || end < start)
        return error_set(err, ERROR_INVALID, "the header's entry for %s is malformed", name);

    while (strcmp(dtype, dtypes[tensor->dtype].name) != 0) {
        if (++tensor->dtype == COUNT_OF(dtypes))
            return error_set(err, ERROR_INVALID, "%s has the unknown type %s", name, dtype);
    }
    tensor->start = (uint64_t)start;
    tensor->end = (uint64_t)end;
    if (__builtin_mul_overflow(size, dtypes[tensor->dtype].size, &size) ||
        size != tensor->end - tensor->start)
        return error_set(err, ERROR_INVALID, "the size of %s does not match its shape", name);
    return true;
}

static int by_place(const void *left, const void *right)
{
    const struct tensor *a = left;
    const struct tensor *b = right;

    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const struct tensor *)left)->name, ((const struct tensor *)right)->name);
}

static bool check_tiling(const struct shard *shard, struct tensor *tensors, size_t count,
                         struct error *err)
{
    uintmax_t available = (uint64_t)shard->file.opened.st_size - shard->data_start;
    uintmax_t used = 0;

    qsort(tensors, count, sizeof *tensors, by_place);
    for (const struct tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (tensor->start != used) {
            return error_set(err, ERROR_INVALID, "%s overlaps another tensor or leaves a gap",
                             tensor->name);
        }
        used = tensor->end;
    }
    if (used > available)
        return error_set(err, ERROR_INVALID, "cut short: %ju bytes are missing", used - available);
    if (used < available)
        return error_set(err, ERROR_INVALID, "%ju bytes follow the last tensor", available - used);
    return true;
}

static bool index_tensors(struct safetensors *file, struct shard *shard, struct error *err)
{
    size_t first = file->count, most = first + json_object_size(shard->header) + 1;
    const char *name;
    json_t *entry;

    if (!json_is_object(shard->header))
        return error_set(err, ERROR_INVALID, "the header is not a JSON object");

    struct tensor *tensors =
        memory_grow(file->tensors, &file->capacity, most, sizeof *tensors, err);
    if (!tensors)
        return false;
    file->tensors = tensors;
    json_object_foreach (shard->header, name, entry) {
        if (strcmp(name, METADATA_KEY) == 0)
            continue;
        tensors[file->count] = (struct tensor){shard, .name = name};
        if (!parse_tensor(&tensors[file->count++], entry, err))
            return false;
    }
    return check_tiling(shard, tensors + first, file->count - first, err);
}

static bool read_header_size(const struct watched_file *file, uint64_t *size, struct error *err)
{
    char start[sizeof *size];

    if (!S_ISREG(file->opened.st_mode) || file->opened.st_size < (off_t)sizeof start)
        return error_set(err, ERROR_INVALID, "not a safetensors file: it has no header");
    if (!file_read_at(file->fd, "the file", start, sizeof start, 0, err))
        return false;
    if (memcmp(start, "version ", sizeof start) == 0)
        return error_set(err, ERROR_INVALID,
                         "a Git LFS pointer, not the weights: run git lfs pull");
    if (memcmp(start, "PK\3\4", 4) == 0)
        return error_set(err, ERROR_INVALID, "a PyTorch checkpoint, not a safetensors file");

    memcpy(size, start, sizeof start);
    if (*size > MAX_HEADER_SIZE)
        return error_set(err, ERROR_INVALID, "not a safetensors file: its header size is absurd");
    if (*size > (uint64_t)file->opened.st_size - sizeof start)
        return error_set(err, ERROR_INVALID, "cut short within its header");
    return true;
}

static bool read_header(struct shard *shard, struct error *err)
{
    uint64_t size = 0;

    if (!read_header_size(&shard->file, &size, err))
        return false;

    char *text = memory_new(size, 1, err);
    if (text && file_read_at(shard->file.fd, "the file", text, size, sizeof size, err)) {
        shard->header = json_parse(text, size, &(struct json_limits){8, MAX_HEADER_VALUES}, 0, err);
        if (!shard->header)
            error_prefix(err, "bad header");
    }
    free(text);
    shard->data_start = sizeof size + size;
    return shard->header != NULL;
}

static bool add_shard(struct safetensors *file, const char *path, const char *name,
                      struct error *err)
{
    struct shard *shard = &file->shards[file->shard_count++];

    return watched_open(&shard->file, path, name, err) &&
           ((read_header(shard, err) && index_tensors(file, shard, err)) ||
            error_prefix(err, "%s", name));
}

static bool sort_tensors(struct safetensors *file, struct error *err)
{
    qsort(file->tensors, file->count, sizeof *file->tensors, by_name);
    for (size_t i = 1; i < file->count; i++) {
        if (by_name(&file->tensors[i - 1], &file->tensors[i]) == 0)
            return error_set(err, ERROR_INVALID, "%s: two shards hold %s", file->display_name,
                             file->tensors[i].name);
    }
    return true;
}

struct safetensors *safetensors_open_shards(const char *const *paths, size_t count,
                                            const char *display_name, struct error *err)
{
    struct safetensors *file = memory_new(1, sizeof *file, err);

    if (!file)
        return NULL;
    file->display_name = memory_copy(display_name, strlen(display_name), err);
    file->shards = memory_new(count, sizeof *file->shards, err);

    bool ok = file->display_name && file->shards;
    for (size_t i = 0; ok && i < count; i++)
        ok = add_shard(file, paths[i], count > 1 ? paths[i] : display_name, err);
    if (ok && sort_tensors(file, err))
        return file;
    safetensors_close(file);
    return NULL;
}

struct safetensors *safetensors_open(const char *path, const char *display_name, struct error *err)
{
    return safetensors_open_shards(&path, 1, display_name, err);
}

void safetensors_close(struct safetensors *file)
{
    if (!file)
        return;
    for (size_t i = 0; file->shards && i < file->shard_count; i++) {
        watched_close(&file->shards[i].file);
        json_decref(file->shards[i].header);
    }
    free(file->shards);
    free(file->tensors);
    free(file->display_name);
    free(file);
}

const char *safetensors_display_name(const struct safetensors *file)
{
    return file->display_name;
}

const char *safetensors_metadata(const struct safetensors *file, const char *key)
{
    return json_string_value(
        json_object_get(json_object_get(file->shards->header, METADATA_KEY), key));
}

void safetensors_peek(const char *path, const char *key, char value[SAFETENSORS_PEEK_SIZE])
{
    struct error ignored;
    struct safetensors *file = safetensors_open(path, path, &ignored);
    const char *found = file ? safetensors_metadata(file, key) : NULL;

    snprintf(value, SAFETENSORS_PEEK_SIZE, "%s", found ? found : "");
    safetensors_close(file);
}

json_t *safetensors_metadata_json(const struct safetensors *file, const char *key,
                                  struct error *err)
{
    const char *text = safetensors_metadata(file, key);
    json_t *value = text ? json_parse(text, strlen(text), &(struct json_limits){8, 100000},
                                      JSON_DECODE_ANY, err)
                         : json_null();

    if (!value)
        error_prefix(err, "%s", key);
    return value;
}

static bool verify(const struct safetensors *file, struct error *err)
{
    const char *recorded = safetensors_metadata(file, "checksum");
    struct digest digest;
    char actual[DIGEST_HEX_SIZE];

    if (!recorded)
        return error_set(err, ERROR_INVALID, "it has no checksum");
    if (!digest_of_file_from(&digest, file->shards->file.fd, "the file", SAFETENSORS_CHECKSUM_END,
                             err))
        return false;
    digest_to_hex(actual, &digest);
    return strcmp(recorded, actual) == 0 ||
           error_set(err, ERROR_INVALID, "it is damaged: its content does not match its checksum");
}

int safetensors_check_format(const struct safetensors *file, const char *format, struct error *err)
{
    const char *its_format = safetensors_metadata(file, "format");
    const char *version = safetensors_metadata(file, "format_version");

    if (!its_format || strcmp(its_format, format) != 0)
        return error_set(err, ERROR_INVALID, "not a %s: its format is not %s",
                         strchr(format, '-') + 1, format);
    if (!version || (strcmp(version, "1") != 0 && strcmp(version, "2") != 0))
        return error_set(err, ERROR_INVALID,
                         "its format_version is %.20s, and the newest that this release reads is 2",
                         version ? version : "(none)");
    /* A checksum beside version 1 is most likely a damaged 2. */
    if (*version == '1' && !safetensors_metadata(file, "checksum"))
        return 1;
    return verify(file, err) ? *version - '0' : 0;
}

size_t safetensors_tensor_count(const struct safetensors *file)
{
    return file->count;
}

static const struct tensor *find(const struct safetensors *file, const char *name)
{
    return bsearch(&(struct tensor){.name = name}, file->tensors, file->count,
                   sizeof *file->tensors, by_name);
}

bool safetensors_find(const struct safetensors *file, const char *name, struct shape *shape)
{
    const struct tensor *tensor = find(file, name);

    if (tensor && shape)
        *shape = tensor->shape;
    return tensor != NULL;
}

static const char *describe(char text[static 64], struct shape shape)
{
    if (shape.rank == 1)
        snprintf(text, 64, "[%zu]", shape.columns);
    else if (shape.rank == 2)
        snprintf(text, 64, "[%zu, %zu]", shape.rows, shape.columns);
    else
        snprintf(text, 64, "of %zu dimensions", shape.rank);
    return text;
}

bool safetensors_check(const struct safetensors *file, const char *name, struct shape shape,
                       struct error *err)
{
    const struct tensor *tensor = find(file, name);
    char found[64];
    char expected[64];

    if (!tensor)
        return error_set(err, ERROR_INVALID, "%s: the tensor %s is missing", file->display_name,
                         name);
    if (memcmp(&tensor->shape, &shape, sizeof shape) != 0) {
        return error_set(err, ERROR_INVALID, "%s: %s has shape %s, but the config calls for %s",
                         file->display_name, name, describe(found, tensor->shape),
                         describe(expected, shape));
    }
    if (tensor->dtype >= FLOAT_DTYPES) {
        return error_set(err, ERROR_INVALID, "%s: %s is %s; only F32, F16 and BF16 are supported",
                         file->display_name, name, dtypes[tensor->dtype].name);
    }
    return true;
}

static float float_from_half(uint32_t half)
{
    /* Moving the bits across and scaling by 2^(127 - 15) is right for subnormals too. */
    float magnitude = (half & 0x7c00) == 0x7c00 ? NAN : float_of((half & 0x7fff) << 13);

    return magnitude * (half & 0x8000 ? -0x1p112F : 0x1p112F);
}

/* From the end, so that no float overwrites a half that is still to be read. */
static void widen_in_place(float *values, size_t count, enum dtype dtype)
{
    for (size_t i = count; i-- > 0;) {
        uint16_t half;

        memcpy(&half, (char *)values + i * sizeof half, sizeof half);
        values[i] = dtype == F16 ? float_from_half(half) : float_of((uint32_t)half << 16);
    }
}

static bool read_bytes(const struct tensor *tensor, void *out, struct error *err)
{
    return watched_read(&tensor->shard->file, out, tensor->end - tensor->start,
                        tensor->shard->data_start + tensor->start, err);
}

bool safetensors_read(const struct safetensors *file, float *out, const char *name,
                      struct shape shape, struct error *err)
{
    if (!safetensors_check(file, name, shape, err))
        return false;

    const struct tensor *tensor = find(file, name);
    size_t count = shape_size(shape);
    if (!read_bytes(tensor, out, err))
        return false;
    if (tensor->dtype != F32)
        widen_in_place(out, count, (enum dtype)tensor->dtype);
    return floats_are_finite(out, count) ||
           error_set(err, ERROR_INVALID, "%s: %s holds a NaN or an infinity", file->display_name,
                     name);
}

bool safetensors_read_u64(const struct safetensors *file, uint64_t *out, const char *name,
                          size_t count, struct error *err)
{
    const struct tensor *tensor = find(file, name);

    if (!tensor || strcmp(dtypes[tensor->dtype].name, "U64") != 0 ||
        tensor->end - tensor->start != count * sizeof *out) {
        return error_set(err, ERROR_INVALID, "%s: %s must hold %zu values of type U64",
                         file->display_name, name, count);
    }
    return read_bytes(tensor, out, err);
}

size_t safetensors_size(const struct safetensors *file)
{
    return (size_t)file->shards->file.opened.st_size;
}

double safetensors_modified(const struct safetensors *file)
{
    struct timespec time = file->shards->file.opened.st_mtim;

    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

bool safetensors_read_whole(const struct safetensors *file, struct buffer *out, struct error *err)
{
    char *bytes = buffer_extend(out, safetensors_size(file));

    return buffer_check(out, err) &&
           watched_read(&file->shards->file, bytes, safetensors_size(file), 0, err);
}

bool safetensors_digest(const struct safetensors *file, struct digest *out, struct error *err)
{
    for (size_t i = 0; i < file->shard_count; i++) {
        struct digest pair[2];

        if (!watched_digest(&file->shards[i].file, &pair[1], err))
            return false;
        if (i > 0)
            pair[0] = *out;
        *out = i > 0 ? digest_of(pair, sizeof pair) : pair[1];
    }
    return true;
}

bool safetensors_check_unchanged(const struct safetensors *file, struct error *err)
{
    bool ok = true;

    for (size_t i = 0; ok && i < file->shard_count; i++)
        ok = watched_check(&file->shards[i].file, err);
    return ok;
}
