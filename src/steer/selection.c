#include "internal.h"

#include "syzencoder/base/log.h"

#include <stdlib.h>

static void describe(struct buffer *out, const struct aim *aim)
{
    static const char *const sources[] = {
        [EVIDENCE_CLASSIFIER] = "a classifier",
        [EVIDENCE_NEAREST_CALLS] = "the nearest calls",
        [EVIDENCE_HEAD] = "the coverage head",
        [EVIDENCE_NEIGHBOURS] = "its neighbours and its name",
    };
    const struct prediction *best = aim->match_count > 0 ? aim->matches : NULL;
    size_t known = 0, elsewhere = LENGTH(aim->positives, struct reach_positive);

    while (known < aim->match_count && aim->matches[known].evidence == EVIDENCE_COVERAGE)
        known++;
    if (known > 0)
        buffer_printf(out, "known to be reached, by %zu program%s", known, known > 1 ? "s" : "");
    else if (best)
        buffer_printf(out, "%s, at %.3g by %s",
                      best->chance >= SELECTION_LIKELY ? "likely" : "unknown", best->chance,
                      sources[best->evidence]);
    else
        buffer_puts(out, "unknown, and no program comes near");
    if (known == 0 && elsewhere > 0 && (!best || best->chance < SELECTION_LIKELY))
        buffer_printf(out, "; %zu other program%s reached it, so try --coverage's file as an input",
                      elsewhere, elsewhere > 1 ? "s" : "");
}

static bool report(const struct selection *s, struct error *err)
{
    struct buffer line = {0};
    size_t known = 0, likely = 0;

    for (const struct aim *aim = s->aims; aim < s->aims + s->targets.count; aim++) {
        const struct code_target *target = aim->target;

        buffer_truncate(&line, 0);
        buffer_printf(&line, "%s%s%s: ", target->file ? target->file : "",
                      target->file && target->function ? ":" : "",
                      target->function ? target->function : "");
        describe(&line, aim);
        if (aim->best_chosen < SELECTION_LIKELY)
            buffer_puts(&line, "; it stays uncovered");
        if (!line.failed)
            log_write(aim->best_chosen < SELECTION_LIKELY ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
                      "%s", line.data);
        known += aim->best_chosen == 1;
        likely += aim->best_chosen >= SELECTION_LIKELY;
    }
    log_info("chose %zu of %zu programs for %zu target%s: %zu known, %zu likely, %zu uncovered",
             s->pick_count, s->pool.choosable, s->targets.count, s->targets.count == 1 ? "" : "s",
             known, likely - known, s->targets.count - likely);

    bool ok = buffer_check(&line, err);
    buffer_release(&line);
    return ok;
}

bool selection_make(struct selection *s, struct operands wanted, struct operands known,
                    struct operands inputs, struct error *err)
{
    for (size_t i = 0; i < wanted.count; i++) {
        if (!target_set_read(&s->targets, wanted.values[i], err))
            return false;
    }
    if (!pool_read(&s->pool, known, inputs, err))
        return false;
    if (wanted.count == 0)
        return cover_functions(s, err);
    return match_targets(s, err) && spread_picks(s, err) && report(s, err) &&
           (s->pick_count > 0 ||
            error_set(err, ERROR_INVALID,
                      "no program is known or predicted to come near a target"));
}

void selection_release(struct selection *s)
{
    for (size_t i = 0; s->aims && i < s->targets.count; i++) {
        buffer_release(&s->aims[i].positives);
        free(s->aims[i].matches);
    }
    free(s->aims);
    free(s->matches);
    free(s->picks);
    target_set_release(&s->targets);
    pool_release(&s->pool);
}
