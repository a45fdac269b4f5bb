/* What every caller of oneDNN needs. */
#pragma once

#include "syzencoder/base/error.h"

#include <dnnl.h>

/* Turns a failure into "oneDNN cannot ACTION: cause". */
bool onednn_check(dnnl_status_t status, const char *action, struct error *err);

/* Keeps oneDNN from starting threads. Each thread must call it before it calls oneDNN. */
void onednn_stay_on_this_thread(void);

/* Whether it will multiply bytes with VNNI or AMX. */
bool onednn_has_vnni(void);
bool onednn_has_amx(void);

/* With AVX512-BF16 or AMX. It can emulate them, but then bf16 is slower than f32. */
bool onednn_has_bf16(void);
