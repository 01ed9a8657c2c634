/* Makes the name libomp.so resolve to LLVM's OpenMP runtime.
 *
 * LLVM's libomptarget reaches a tool by opening "libomp.so", which distributions keep off the library path. This
 * library has that soname and links libomp.so.5, so once it is loaded that name leads to the runtime. */
#include <dlfcn.h>

#include "state.h"

THAPI_PUBLIC void ompt_libomp_connect(void *offload_library) {
  void *runtime = dlopen("libomp.so.5", RTLD_LAZY | RTLD_NOLOAD);
  void (*connect)(void *) = runtime ? dlsym(runtime, "ompt_libomp_connect") : NULL;
  if (connect) {
    thapi_omp_note(&thapi_omp.connected);
    connect(offload_library);
  }
}
