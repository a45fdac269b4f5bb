/* Times the tokenizer on one thread, over lines of {"program": TEXT}. Prints one JSON object. */
#include "syzencoder/base/clock.h"
#include "syzencoder/tokenizer/tokenizer.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

struct totals {
    size_t programs;
    size_t bytes;
    size_t tokens;
    double seconds;
    double load_seconds;
};

static bool time_line(struct totals *totals, const struct tokenizer *tokenizer, const char *line,
                      struct error *err)
{
    json_t *json = json_loads(line, JSON_ALLOW_NUL, NULL);
    const char *text;
    size_t size;

    if (json_unpack(json, "{s:s%}", "program", &text, &size) != 0) {
        json_decref(json);
        return error_set(err, ERROR_INVALID, "line %zu has no program", totals->programs + 1);
    }

    struct tokens tokens = {0};
    double start = clock_seconds();
    bool ok = tokenizer_encode(tokenizer, &tokens, text, size, SIZE_MAX, err);
    totals->seconds += clock_seconds() - start;
    totals->programs++;
    totals->bytes += size;
    totals->tokens += tokens.count;
    tokens_release(&tokens);
    json_decref(json);
    return ok;
}

static bool time_file(struct totals *totals, const struct tokenizer *tokenizer, const char *path,
                      struct error *err)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t capacity = 0;
    bool ok = true;

    if (!file)
        return error_from_errno(err, "cannot open %s", path);
    while (ok && getline(&line, &capacity, file) >= 0)
        ok = time_line(totals, tokenizer, line, err) || error_prefix(err, "%s", path);
    ok = ok && (feof(file) || error_from_errno(err, "cannot read %s", path));
    free(line);
    fclose(file);
    return ok;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: tokenize TOKENIZER.json PROGRAMS.jsonl\n", stderr);
        return 2;
    }

    struct error err;
    double start = clock_seconds();
    struct tokenizer *tokenizer = tokenizer_load(argv[1], &err);
    struct totals totals = {.load_seconds = clock_seconds() - start};
    bool ok = tokenizer && time_file(&totals, tokenizer, argv[2], &err);

    tokenizer_free(tokenizer);
    if (!ok) {
        fprintf(stderr, "tokenize: %s\n", err.message);
        return EXIT_FAILURE;
    }
    printf("{\"programs\": %zu, \"bytes\": %zu, \"tokens\": %zu, \"seconds\": %.6f, "
           "\"load_seconds\": %.6f}\n",
           totals.programs, totals.bytes, totals.tokens, totals.seconds, totals.load_seconds);
    return EXIT_SUCCESS;
}
