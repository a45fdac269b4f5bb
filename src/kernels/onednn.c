#include "onednn.h"

#include <dlfcn.h>
#include <dnnl_debug.h>

bool onednn_check(dnnl_status_t status, const char *action, struct error *err)
{
    return status == dnnl_success ||
           error_set(err, status == dnnl_out_of_memory ? ERROR_MEMORY : ERROR_SYSTEM,
                     "oneDNN cannot %s: %s", action, dnnl_status2str(status));
}

/* Looking the function up finds whichever OpenMP runtime oneDNN was built with. */
void onednn_stay_on_this_thread(void)
{
    static _Thread_local bool done;

    if (done)
        return;

    void (*set_threads)(int) = (void (*)(int))dlsym(RTLD_DEFAULT, "omp_set_num_threads");
    if (set_threads)
        set_threads(1);
    done = true;
}

/* On x86-64, each instruction set's flags include those of the sets that it extends. */
bool onednn_has_vnni(void)
{
    return (dnnl_get_effective_cpu_isa() & ~(unsigned)dnnl_cpu_isa_avx512_core) != 0;
}

bool onednn_has_amx(void)
{
    return (~(unsigned)dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_amx) == 0;
}
