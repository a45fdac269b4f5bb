#include "syzencoder/base/memory.h"

#include "syzencoder/base/macros.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE   (2 * MIB)
#define SMALL_BLOCK KIB

void *memory_new(size_t count, size_t size, struct error *err)
{
    size_t bytes;
    void *memory = NULL;

    /* calloc() skips glibc's cache of small blocks. GCC would turn a memset() into calloc(). */
    if (!__builtin_mul_overflow(count, size, &bytes))
        memory = bytes > SMALL_BLOCK ? calloc(bytes, 1) : malloc(max_size(bytes, 1));
    if (memory && bytes <= SMALL_BLOCK)
        explicit_bzero(memory, bytes);
    if (!memory)
        error_no_memory(err);
    return memory;
}

void *memory_enlarge(void *array, size_t *capacity, size_t needed, size_t size, struct error *err)
{
    /* A roomy start spares a short-lived array most of its moves. */
    size_t least =
        array ? *capacity + *capacity / 2 : max_size(SMALL_BLOCK / 2 / max_size(size, 1), 16);
    size_t wanted = max_size(needed, least);
    size_t bytes;
    void *grown = NULL;

    if (!__builtin_mul_overflow(wanted, size, &bytes))
        grown = realloc(array, bytes);
    if (!grown) {
        error_no_memory(err);
        return NULL;
    }
    *capacity = wanted;
    return grown;
}

void *memory_copy(const void *bytes, size_t size, struct error *err)
{
    char *copy = memory_new(size + 1, 1, err);

    if (copy && size > 0)
        memcpy(copy, bytes, size);
    return copy;
}

char *memory_format(struct error *err, const char *format, ...)
{
    char *text;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        error_no_memory(err);
        return NULL;
    }
    return text;
}

bool pages_map(struct pages *pages, size_t count, size_t size, struct error *err)
{
    size_t bytes;

    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return error_no_memory(err);
    bytes = round_up(max_size(bytes, 1), (size_t)sysconf(_SC_PAGESIZE));

    /* Only aligned ranges get huge pages, so map more than is needed and trim both ends. */
    char *map =
        mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (map == MAP_FAILED)
        return error_set(err, ERROR_MEMORY, "out of memory: cannot map %zu MiB", bytes / MIB);

    size_t lead = -(uintptr_t)map % HUGE_PAGE;
    if (lead > 0)
        munmap(map, lead);
    munmap(map + lead + bytes, HUGE_PAGE - lead);
    *pages = (struct pages){map + lead, bytes};
    /* Only advice: a kernel without transparent huge pages refuses it and all still works. */
    madvise(pages->start, bytes, MADV_HUGEPAGE);
    return true;
}

void pages_unmap(struct pages *pages)
{
    if (pages->start)
        munmap(pages->start, pages->size);
    *pages = (struct pages){0};
}
