/* The input is a file of any kind: corpus.db, an execution log, JSON Lines, CSV, packed or not. */
#include "syzencoder/formats/reader.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/formats/coverage.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_coverage(const struct raw_coverage *raw)
{
    struct function_table table = {0};
    struct coverage coverage = {0};
    struct buffer near = {0};
    struct error err;

    if (coverage_count(&coverage, &table, raw, 2, &err)) {
        assert(coverage_of_program(&coverage).count == table.count);
        for (size_t call = 0; call < coverage.call_count; call++)
            assert(coverage_of_call(&coverage, call).count <= table.count);
        function_table_suggest(&table, "tcp_sendmsg", &near);
    }
    buffer_release(&near);
    coverage_release(&coverage);
    function_table_release(&table);
}

static void read_all(char *path)
{
    struct error err;
    struct reader *reader = reader_new(&path, 1, NULL, &err);
    struct reader_item item;

    assert(reader);
    for (enum reader_status status; (status = reader_next(reader, &item, &err)) != READER_END;) {
        const char *place = status == READER_PROGRAM ? item.place : err.message;

        assert(strncmp(place, path, strlen(path)) == 0);
        assert(status == READER_PROGRAM ? item.id && item.text[item.size] == '\0'
                                        : err.kind == ERROR_INVALID || err.kind == ERROR_TOO_LARGE);
        read_coverage(item.coverage);
    }
    reader_free(reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("input", 0);
    struct error err;
    char path[32];

    log_set_level(LOG_LEVEL_ERROR);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (file_write(fd, path, data, size, &err))
        read_all(path);
    close(fd);
    return 0;
}
