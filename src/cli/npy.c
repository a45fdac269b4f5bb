#include "npy.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define FLOAT_TYPE "<f4"
#else
#define FLOAT_TYPE ">f4"
#endif

bool npy_is_path(const char *path)
{
    const char *suffix = path ? strrchr(path, '.') : NULL;

    return suffix && strcmp(suffix, ".npy") == 0;
}

bool npy_write_header(int fd, const char *path, size_t rows, size_t width, struct error *err)
{
    enum { PREFIX_SIZE = 10, TEXT_SIZE = NPY_HEADER_SIZE - PREFIX_SIZE };
    char header[NPY_HEADER_SIZE + 1] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, TEXT_SIZE, 0};
    char text[TEXT_SIZE];

    snprintf(text, sizeof text,
             "{'descr': '" FLOAT_TYPE "', 'fortran_order': False, 'shape': (%zu, %zu), }", rows,
             width);
    snprintf(header + PREFIX_SIZE, TEXT_SIZE + 1, "%-*s\n", TEXT_SIZE - 1, text);
    return pwrite(fd, header, NPY_HEADER_SIZE, 0) == NPY_HEADER_SIZE ||
           error_from_errno(err, "cannot write %s", path);
}
