/* Any file is either refused, or gives finite tensors that are no larger than itself. */
#include "scratch.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/model/safetensors.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_tensor(const struct safetensors *file, const char *name, size_t file_size)
{
    struct shape shape;
    struct error err;
    size_t count;

    if (!safetensors_find(file, name, &shape) || !safetensors_check(file, name, shape, &err))
        return;

    bool overflows = __builtin_mul_overflow(shape.rows, shape.columns, &count);
    assert(!overflows && count <= file_size / 2);

    float *values = memory_new(count, sizeof *values, &err);
    if (safetensors_read(file, values, name, shape, &err))
        assert(floats_are_finite(values, count));
    else
        assert(err.kind == ERROR_INVALID);
    free(values);
}

static void try_file(const char *path, size_t size)
{
    static const char *const names[] = {"a", "b", "c"};
    struct error err;
    struct safetensors *file = safetensors_open(path, "file", &err);

    assert(file || err.kind == ERROR_INVALID || err.kind == ERROR_TOO_LARGE);
    for (size_t i = 0; file && i < COUNT_OF(names); i++) {
        safetensors_metadata(file, names[i]);
        read_tensor(file, names[i], size);
    }
    safetensors_close(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_file(scratch_file(data, size), size);
    try_file(scratch_safetensors(data, size), size);
    return 0;
}
