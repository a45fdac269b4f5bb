/*
 * A manager's /corpus.db says which programs there are. If coverage is asked for, they come from
 * /coverprogs first. For each one that this did not bring, which is all of them on an older
 * manager, /rawcover gives the PCs, and /cover says where those lie.
 */
#include "frames.h"
#include "manager_link.h"
#include "source.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/formats/corpus.h"

#include <stdlib.h>

#define LONGEST_RAW_COVER (64 * MIB)

/* Symbolising is silent for as long as it takes, so only the corpus has a time limit. */
enum { REQUESTS_AT_ONCE = 4, CORPUS_SILENT_SECONDS = 120 };

/* A program whose PCs have been asked for. */
struct asked {
    struct manager_request request;
    struct buffer text, place, id;
};

struct manager {
    struct manager_options options;
    struct manager_link link;
    struct manager_request request; /* the one that the source's stream reads */
    bool has_export;
    struct hash_index exported; /* the keys that it brought */
    struct frames frames;
    struct asked asked[REQUESTS_AT_ONCE]; /* a ring */
    size_t asked_count, answered_count;
    size_t total, done, uncovered;
};

static source_format read_rest;

static enum reader_status give_up(struct source *source)
{
    source_forget_item(source);
    source->read = NULL;
    return READER_FAULT;
}

static enum reader_status count(struct manager *m, enum reader_status status)
{
    m->done += status != READER_END;
    /* Whoever follows the reader has a meter of its own. */
    if (m->link.lull)
        manager_link_erase(&m->link);
    else
        manager_link_show(&m->link, "%zu of %zu programs", m->done, max_size(m->done, m->total));
    return status;
}

static enum reader_status read_corpus(struct source *source, struct error *err)
{
    return count(source->manager, corpus_read(source, err));
}

static bool open_route(struct source *source, const char *route, const char *query,
                       long silent_seconds, struct error *err)
{
    struct manager *m = source->manager;

    if (!manager_request_start(&m->request, &m->link, route, query, silent_seconds, err))
        return false;
    m->request.is_counted = true;
    return manager_request_await(&m->request, err) &&
           manager_request_stream(&m->request, &source->stream, err);
}

static bool load_frames(struct source *source, struct error *err)
{
    struct manager *m = source->manager;

    return m->frames.count > 0 || (open_route(source, "/cover", "?jsonl=1", 0, err) &&
                                   frames_read(&m->frames, &source->stream, err) &&
                                   (!m->options.functions ||
                                    frames_list_functions(&m->frames, m->options.functions, err)));
}

/* A manager with over 100 MB of programs exports them without their disk images. */
static bool lacks_image(const struct buffer *text)
{
    return text->data && strstr(text->data, "\"<<IMAGE>>\"");
}

static enum reader_status read_export(struct source *source, struct error *err)
{
    struct manager *m = source->manager;
    enum reader_status status;
    char key[CORPUS_KEY_SIZE + 1];

    do {
        source_forget_item(source);
        status = json_lines_read(source, err);
    } while (status == READER_PROGRAM && lacks_image(&source->text));
    if (status == READER_END)
        return (source->read = read_rest)(source, err);
    if (status == READER_FAULT && err->kind == ERROR_INVALID)
        error_prefix(err, "line %zu of /coverprogs", source->stream.line_number);
    if (status == READER_FAULT || !hash_index_reserve(&m->exported, 1, err))
        return give_up(source);
    corpus_make_key(key, &source->text);
    hash_index_add(&m->exported, hash_bytes(key, CORPUS_KEY_SIZE), &(uint32_t){0});
    source_set_key(source, key, CORPUS_KEY_SIZE);
    return count(m, READER_PROGRAM);
}

static void swap(struct buffer *a, struct buffer *b)
{
    struct buffer kept = *a;

    *a = *b;
    *b = kept;
}

static void trade(struct source *source, struct asked *asked)
{
    swap(&source->text, &asked->text);
    swap(&source->place, &asked->place);
    swap(&source->id, &asked->id);
}

/* Keeps the ring full. Returns READER_FAULT for a bad record, and leaves it in the source. */
static enum reader_status ask_ahead(struct source *source, struct error *err)
{
    struct manager *m = source->manager;

    while (m->asked_count - m->answered_count < REQUESTS_AT_ONCE) {
        struct asked *asked = &m->asked[m->asked_count % REQUESTS_AT_ONCE];
        char query[sizeof "?input=" + CORPUS_KEY_SIZE] = "?input=";
        char *key = query + strlen(query);

        source_forget_item(source);

        enum reader_status status = corpus_read(source, err);
        if (status != READER_PROGRAM)
            return status;
        /* The manager knows a program by its text, whatever key another tool saved it under. */
        corpus_make_key(key, &source->text);
        if (hash_index_find(&m->exported, hash_bytes(key, CORPUS_KEY_SIZE)) != HASH_ABSENT)
            continue;
        if (!manager_request_start(&asked->request, &m->link, "/rawcover", query, 0, err))
            return give_up(source);
        trade(source, asked);
        m->asked_count++;
    }
    return READER_PROGRAM;
}

/* Leaves the source without coverage if the manager has none for the program. */
static bool take_answer(struct source *source, struct manager_request *request, struct error *err)
{
    struct manager *m = source->manager;

    if (!manager_request_await(request, err))
        return manager_request_says(request, "unknown input hash") ||
               (m->options.coverage == MANAGER_COVERAGE_WANTED &&
                manager_request_says(request, "coverage is not enabled")) ||
               (m->has_export && err->kind == ERROR_NOT_FOUND);
    return manager_request_finish(request, LONGEST_RAW_COVER, err) &&
           (request->held.size == 0 || load_frames(source, err)) &&
           frames_cover(&m->frames, &request->held, &source->coverage, err);
}

static enum reader_status finish(struct source *source, struct error *err)
{
    struct manager *m = source->manager;
    bool is_unlisted = m->options.functions && m->exported.count > 0 && !load_frames(source, err);

    if (is_unlisted && err->kind != ERROR_NOT_FOUND)
        return give_up(source);
    manager_link_erase(&m->link);
    if (is_unlisted)
        log_warning("%s: %s, so only the functions that were reached are known", source->path,
                    err->message);
    if (m->uncovered > 0)
        log_warning("%s has no coverage for %zu of its %zu programs%s", source->path, m->uncovered,
                    m->done,
                    m->options.coverage == MANAGER_COVERAGE_NEEDED
                        ? ", which are left out: it has yet to triage them, or has dropped them"
                        : "");
    if (m->frames.unknown_pcs > 0)
        log_warning("%s names no function for %zu of the %zu PCs that its programs reached",
                    source->path, m->frames.unknown_pcs, m->frames.pcs);
    source->read = NULL;
    return READER_END;
}

static enum reader_status read_rest(struct source *source, struct error *err)
{
    struct manager *m = source->manager;

    for (;;) {
        if (ask_ahead(source, err) == READER_FAULT)
            return READER_FAULT;
        source_forget_item(source);
        if (m->answered_count == m->asked_count)
            return finish(source, err);

        struct asked *asked = &m->asked[m->answered_count++ % REQUESTS_AT_ONCE];
        if (!take_answer(source, &asked->request, err))
            return give_up(source);
        trade(source, asked);
        count(m, READER_PROGRAM);
        m->uncovered += !source->coverage.seen;
        if (source->coverage.seen || m->options.coverage == MANAGER_COVERAGE_WANTED)
            return READER_PROGRAM;
    }
}

static bool load_corpus(struct source *source, struct error *err)
{
    bool has_route = open_route(source, "/corpus.db", "", CORPUS_SILENT_SECONDS, err);
    size_t size = 0;

    if (!has_route && err->kind != ERROR_NOT_FOUND)
        return false;

    const char *start = has_route ? stream_peek(&source->stream, sizeof(uint32_t), &size) : "";
    if (!corpus_is_start(start, size))
        return stream_check(&source->stream, err) &&
               error_set(err, ERROR_INVALID,
                         "this is no syz-manager's address: it serves no /corpus.db");
    return corpus_index(source, &source->manager->total, err);
}

/* Chooses how to read on. */
static bool ask_for_export(struct source *source, struct error *err)
{
    struct manager *m = source->manager;

    manager_link_erase(&m->link);
    log_info("reading the coverage of %s; a manager's first report can take many minutes",
             source->path);
    m->has_export = open_route(source, "/coverprogs", "?jsonl=1", 0, err);
    m->request.is_counted = false;
    source->read = m->has_export ? read_export : read_rest;
    return m->has_export || err->kind == ERROR_NOT_FOUND ||
           manager_request_says(&m->request, "coverage is not enabled");
}

bool manager_open(struct source *source, const char *address, const struct manager_options *options,
                  const struct reader_lull *lull, struct error *err)
{
    struct manager *m = source->manager = memory_new(1, sizeof *m, err);

    source->path = "a manager";
    if (!m)
        return false;
    m->options = *options;
    m->link = (struct manager_link){.stop = options->stop, lull};

    bool ok = manager_link_open(&m->link, address, err);
    if (m->link.name)
        source->path = m->link.name;
    source->read = read_corpus;
    return ok && load_corpus(source, err) &&
           (options->coverage == MANAGER_COVERAGE_NONE || ask_for_export(source, err));
}

bool manager_check(char *address, const atomic_bool *stop, struct error *err)
{
    struct walk_filter filter = {.manager.stop = stop};
    struct reader *reader = reader_new(&address, 1, &filter, err);
    bool ok = reader && reader_next(reader, &(struct reader_item){0}, err) != READER_FAULT;

    reader_free(reader);
    return ok;
}

size_t manager_total(const struct manager *manager)
{
    return manager ? manager->total : 0;
}

void manager_free(struct manager *manager)
{
    if (!manager)
        return;
    for (struct asked *asked = manager->asked; asked < manager->asked + REQUESTS_AT_ONCE; asked++) {
        manager_request_release(&asked->request);
        buffer_release(&asked->text);
        buffer_release(&asked->place);
        buffer_release(&asked->id);
    }
    manager_request_release(&manager->request);
    manager_link_close(&manager->link);
    hash_index_release(&manager->exported);
    frames_release(&manager->frames);
    free(manager);
}
