#include "syzencoder/steer/focus.h"

#include "internal.h"
#include "syzencoder/base/log.h"

struct file_path focus_path(const char *folder, enum focus_file file)
{
    static const char *const names[] = {"corpus.db", "focus.json", "manager.cfg"};

    return path_join(folder, names[file]);
}

static bool save_config(const char *folder, const struct selection *s, const struct ladder *ladder,
                        json_t *areas, struct manager_config *config, struct error *err)
{
    const struct pool *pool = &s->pool;
    struct enabled_calls calls = {0};
    struct buffer text = {0};
    bool ok = !config->narrows || narrow_calls(&calls.list, s, &ladder->rungs[RUNG_FILES], err);

    for (size_t i = 0; ok && i < s->pick_count; i++)
        ok = pool_fetch(pool, pool->programs[s->picks[i].program].text, &text, err) &&
             enabled_calls_see(&calls, text.data, text.size, true, err);
    ok = ok && manager_config_focus(config, folder, areas, &calls, err) &&
         manager_config_save(config->root, focus_path(folder, FOCUS_MANAGER_CONFIG).text,
                             config->is_private, err);
    buffer_release(&text);
    enabled_calls_release(&calls);
    return ok;
}

bool focus_save(const char *folder, const struct selection *s, const struct ladder *ladder,
                struct manager_config *config, struct error *err)
{
    json_t *areas = ladder_areas(ladder);
    json_t *root = json_pack("{s{sO}}", "experimental", "focus_areas", areas);
    bool ok = (root || error_no_memory(err)) && file_make_folders(folder, err) &&
              selection_save_corpus(s, focus_path(folder, FOCUS_CORPUS).text, true, err) &&
              manager_config_save(root, focus_path(folder, FOCUS_AREAS).text, false, err) &&
              (!config || save_config(folder, s, ladder, areas, config, err));

    if (ok && config)
        log_info("start the focused manager with: syz-manager -config %s",
                 focus_path(folder, FOCUS_MANAGER_CONFIG).text);
    else if (ok)
        log_info("copy corpus.db from %s to a new workdir, and add focus.json to its configuration",
                 folder);
    json_decref(root);
    json_decref(areas);
    return ok;
}
