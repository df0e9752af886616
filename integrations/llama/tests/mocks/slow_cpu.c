// Preloaded, this makes ggml's CPU backend take far longer over experts than any GPU would.
#include <dlfcn.h>
#include <ggml-cpu.h>
#include <string.h>
#include <unistd.h>

enum { DELAY_MICROSECONDS = 250000 };

// The backend is loaded privately, so it is found by way of the caller.
static void *function_beside(void *caller, const char *name) {
    Dl_info info = {0};
    dladdr(caller, &info);
    return dlsym(dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
}

enum ggml_status ggml_graph_compute(struct ggml_cgraph *graph, struct ggml_cplan *plan) {
    enum ggml_status (*compute)(struct ggml_cgraph *, struct ggml_cplan *) =
        function_beside(__builtin_return_address(0), __func__);
    for (int at = 0; at < ggml_graph_n_nodes(graph); at++) {
        if (strcmp(ggml_op_name(ggml_graph_node(graph, at)->op), "MUL_MAT_ID") == 0) {
            usleep(DELAY_MICROSECONDS);
            break;
        }
    }
    return compute(graph, plan);
}
