#include "internal.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/stop.h"
#include "syzencoder/formats/corpus.h"

#include <stdlib.h>
#include <unistd.h>

#define FILE_NAME "a temporary file"

/* Room that lasts from record to record. */
struct reading {
    struct pool *pool;
    struct coverage coverage;
    struct buffer hits;
    uint32_t *hit_of; /* [functions]: where in `hits` it is, if this record has it */
    size_t hit_of_capacity;
};

static bool open_file(struct pool *pool, struct error *err)
{
    const char *folder = getenv("TMPDIR");
    struct file_path path = path_join(folder && *folder ? folder : "/tmp", "syzencoder-XXXXXX");
    int fd = mkstemp(path.text);

    if (fd < 0)
        return error_from_errno(err, "cannot create %s; TMPDIR names another folder", path.text);
    unlink(path.text);
    pool->file = fdopen(fd, "w");
    if (!pool->file)
        close(fd);
    return pool->file || error_no_memory(err);
}

static bool put(struct pool *pool, const struct buffer *bytes, struct span *span, struct error *err)
{
    *span = (struct span){pool->file_size, pool->file_size + bytes->size};
    pool->file_size = span->end;
    return buffer_check(bytes, err) &&
           (bytes->size == 0 || fwrite(bytes->data, bytes->size, 1, pool->file) == 1 ||
            error_from_errno(err, "cannot write " FILE_NAME));
}

bool pool_fetch(const struct pool *pool, struct span span, struct buffer *out, struct error *err)
{
    buffer_truncate(out, 0);
    buffer_extend(out, span_length(span));
    return buffer_check(out, err) &&
           file_read_at(fileno(pool->file), FILE_NAME, out->data, out->size, span.start, err);
}

static bool add_program(struct pool *pool, const struct program *program, uint32_t *number,
                        struct error *err)
{
    struct pool_program *list = memory_grow(pool->programs, &pool->program_capacity,
                                            pool->index.count + 1, sizeof *list, err);

    if (list)
        pool->programs = list;
    if (!list || !hash_index_reserve(&pool->index, 1, err))
        return false;
    if (!hash_index_add(&pool->index, hash_bytes(program->text.data, program->text.size), number))
        return true;

    size_t first = pool->calls.size / sizeof(uint32_t);
    list[*number] = (struct pool_program){.calls = {first, first + program->call_count}};
    for (size_t i = 0; i < program->line_count; i++) {
        struct span name = program->lines[i].name;
        uint32_t id;

        if (!program_line_is_call(&program->lines[i]))
            continue;
        if (!strings_add(&pool->call_names, program->text.data + name.start, span_length(name), &id,
                         err))
            return false;
        buffer_append(&pool->calls, &id, sizeof id);
    }
    return buffer_check(&pool->calls, err) && put(pool, &program->text, &list[*number].text, err);
}

static bool list_hits(struct reading *r, struct error *err)
{
    const struct function_table *table = &r->pool->functions;
    const struct coverage *coverage = &r->coverage;
    size_t count = coverage->program.count + coverage->places.count;
    uint32_t *hit_of =
        memory_grow(r->hit_of, &r->hit_of_capacity, table->count, sizeof *hit_of, err);

    if (!hit_of)
        return false;
    r->hit_of = hit_of;
    if (max_size(table->count, table->place_count) >> HIT_ID_BITS)
        return error_set(err, ERROR_TOO_LARGE, "the coverage has over 8 million functions");
    buffer_truncate(&r->hits, 0);

    struct hit *hits = (void *)buffer_extend(&r->hits, count * sizeof *hits);
    if (!hits)
        return error_no_memory(err);
    for (uint32_t i = 0; i < coverage->program.count; i++) {
        hits[i] = (struct hit){.id = coverage->program.ids[i]};
        hit_of[hits[i].id] = i;
    }
    for (size_t call = 0; coverage->call_count <= HIT_MOST_CALLS && call < coverage->call_count;
         call++) {
        struct function_set reached = coverage_of_call(coverage, call);

        for (size_t i = 0; i < reached.count; i++)
            hits[hit_of[reached.ids[i]]].calls |= (uint64_t)1 << call;
    }
    for (size_t i = 0; i < coverage->places.count; i++) {
        uint32_t place = coverage->places.ids[i];

        hits[coverage->program.count + i] =
            (struct hit){hits[hit_of[table->places[place].function]].calls, place, true};
    }
    return true;
}

/* The same record again, as from a file that is both an input and known, is not kept. */
static bool add_observation(struct reading *r, uint32_t program, bool is_full, struct error *err)
{
    struct pool *pool = r->pool;
    struct observation *list = memory_grow(pool->observations, &pool->observation_capacity,
                                           pool->observed.count + 1, sizeof *list, err);
    uint32_t number;

    if (list)
        pool->observations = list;
    if (!list || !hash_index_reserve(&pool->observed, 1, err) || !list_hits(r, err))
        return false;
    pool->programs[program].is_observed = true;
    pool->programs[program].is_fully_observed |= is_full;
    if (!hash_index_add(&pool->observed,
                        pool->index.hashes[program] + hash_bytes(r->hits.data, r->hits.size),
                        &number))
        return true;
    list[number].program = program;
    return put(pool, &r->hits, &list[number].hits, err);
}

static bool has_disabled_call(const struct pool *pool, uint32_t program)
{
    for (size_t i = 0; pool->config && i < span_length(pool->programs[program].calls); i++) {
        if (manager_config_disables(
                pool->config, strings_get(&pool->call_names, pool_call(pool, program, i), NULL)))
            return true;
    }
    return false;
}

static bool offer(struct pool *pool, uint32_t program, const struct reader_item *item,
                  struct error *err)
{
    struct origin origin = origin_of_item(item);
    struct traits traits = {0};

    if (pool->programs[program].entry)
        return true;
    if (pool->is_for_manager && !traits_find(&traits, NULL, item->text, item->size, err))
        return false;
    if (traits.unfit || has_disabled_call(pool, program)) {
        ++*(traits.unfit ? &pool->unfit : &pool->disabled);
        return true;
    }

    struct entry *entry = entry_new(&origin, err);
    if (!entry)
        return false;
    entry->user_version = item->user_version ? *item->user_version : CORPUS_USER_VERSION;
    pool->programs[program].entry = entry;
    pool->choosable++;
    return true;
}

static bool take(struct reading *r, const struct reader_item *item, bool is_input,
                 struct error *err)
{
    struct program program = {0};
    /* coverage_count() has the words for a known record that lacks coverage. */
    bool counts = item->coverage ? !raw_coverage_is_null(item->coverage) : !is_input;
    uint32_t number = 0;
    bool ok =
        program_parse(&program, item->text, item->size, false, err) &&
        program_check(&program, item->text, err) &&
        (program.call_count <= INPUT_MAX_CALLS ||
         error_set(err, ERROR_INVALID, "it has over %d calls", INPUT_MAX_CALLS)) &&
        (!counts || coverage_count(&r->coverage, &r->pool->functions, item->coverage,
                                   program.call_count, err)) &&
        add_program(r->pool, &program, &number, err) &&
        (!counts || add_observation(r, number, !raw_coverage_is_export(item->coverage), err)) &&
        (!is_input || offer(r->pool, number, item, err));

    program_release(&program);
    r->pool->session->done += ok;
    session_notify(r->pool->session, SESSION_WORKS);
    return ok;
}

static bool take_known(void *context, const struct reader_item *item, struct error *err)
{
    return take(context, item, false, err);
}

/* A bad program is reported, and the rest go on. */
static bool read_inputs(struct reading *r, struct reader *reader, struct error *err)
{
    struct session *session = r->pool->session;

    for (;;) {
        struct reader_item item;
        enum reader_status status = reader_next(reader, &item, err);

        if (!stop_check(session->interrupted, err))
            return false;
        if (status == READER_END)
            return true;
        if (status == READER_PROGRAM && take(r, &item, true, err))
            continue;
        if (err->kind == ERROR_MEMORY || (status == READER_PROGRAM && err->kind == ERROR_SYSTEM))
            return false;
        session_report(session, status == READER_PROGRAM ? item.place : NULL, err);
    }
}

static struct walk_filter filter_for(struct pool *pool, enum manager_coverage coverage)
{
    struct walk_filter filter = *pool->session->filter;

    filter.manager =
        (struct manager_options){coverage, &pool->functions, pool->session->interrupted};
    return filter;
}

bool pool_read(struct pool *pool, struct operands known, struct operands inputs, struct error *err)
{
    struct walk_filter known_filter = filter_for(pool, MANAGER_COVERAGE_NEEDED);
    struct walk_filter input_filter = filter_for(pool, MANAGER_COVERAGE_WANTED);
    struct reader *reader = reader_new(inputs.values, inputs.count, &input_filter, err);
    struct reading r = {.pool = pool};

    session_notify(pool->session, SESSION_STARTS);

    bool ok = reader && open_file(pool, err) &&
              (known.count == 0 ||
               reader_visit(known.values, known.count, &known_filter, take_known, &r,
                            pool->session->interrupted, err) ||
               error_prefix(err, "--coverage")) &&
              read_inputs(&r, reader, err) &&
              (fflush(pool->file) == 0 || error_from_errno(err, "cannot write " FILE_NAME));
    session_notify(pool->session, SESSION_ENDS);
    if (ok && pool->disabled > 0)
        log_warning("left out %zu programs with a call that the configuration disables",
                    pool->disabled);
    reader_free(reader);
    coverage_release(&r.coverage);
    buffer_release(&r.hits);
    free(r.hit_of);
    return ok && (pool->choosable > 0 ||
                  error_set(err, ERROR_INVALID, "there is no program to choose from"));
}

void pool_release(struct pool *pool)
{
    for (size_t i = 0; i < pool->index.count; i++)
        entry_free(pool->programs[i].entry);
    if (pool->file)
        fclose(pool->file);
    free(pool->programs);
    free(pool->observations);
    hash_index_release(&pool->index);
    hash_index_release(&pool->observed);
    function_table_release(&pool->functions);
    strings_release(&pool->call_names);
    buffer_release(&pool->calls);
}
