#include "syzencoder/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append_cause(struct error *err, const char *cause)
{
    size_t used = strlen(err->message);

    snprintf(err->message + used, sizeof err->message - used, ": %s", cause);
}

bool error_set(struct error *err, enum error_kind kind, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    err->kind = kind;
    err->param[0] = '\0';
    return false;
}

bool error_from_errno(struct error *err, const char *format, ...)
{
    int code = errno;
    char text[128];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    append_cause(err, strerror_r(code, text, sizeof text));
    err->kind = code == ENOENT ? ERROR_NOT_FOUND : code == ENOMEM ? ERROR_MEMORY : ERROR_SYSTEM;
    err->param[0] = '\0';
    return false;
}

bool error_prefix(struct error *err, const char *format, ...)
{
    struct error cause = *err;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    append_cause(err, cause.message);
    return false;
}

bool error_blame(struct error *err, const char *param)
{
    snprintf(err->param, sizeof err->param, "%s", param);
    return false;
}

bool error_no_memory(struct error *err)
{
    return error_set(err, ERROR_MEMORY, "out of memory");
}
