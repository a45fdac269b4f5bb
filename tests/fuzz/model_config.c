/* Any config.json gives either a shape that can be computed with or the reason why not. */
#include "syzencoder/model/config.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct model_config config;
    struct error err;

    if (!model_config_parse(&config, (const char *)data, size, &err)) {
        assert(err.kind == ERROR_INVALID || err.kind == ERROR_TOO_LARGE);
        return 0;
    }
    assert(config.vocabulary > 0 && config.intermediate > 0 && config.layers > 0);
    assert(config.hidden >= config.heads && config.hidden % config.heads == 0);
    assert(config.max_tokens > 0 && config.max_tokens <= config.positions);
    assert(config.first_position + config.max_tokens == config.positions);
    assert(config.token_types > 0 && config.epsilon > 0);
    return 0;
}
