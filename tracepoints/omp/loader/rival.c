/* Preloaded. From ROCm 6.4 rocprofiler-sdk has an ompt_start_tool that always accepts, and a runtime tries that name
 * before OMP_TOOL_LIBRARIES. This one comes first, and leads to whatever the runtime would find without the SDK. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>

#include "objects.h"
#include "state.h"

typedef void *tool_starter(unsigned omp_version, const char *runtime_version);

/* A runtime that was opened privately also sees the libraries that were opened with it. */
static tool_starter *in_loaded_tool(void) {
  char path[PATH_MAX];
  void *library = find_tool_library(path) ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  return library ? (tool_starter *)dlsym(library, "ompt_start_tool") : NULL;
}

THAPI_PUBLIC void *ompt_start_tool(unsigned omp_version, const char *runtime_version) {
  static __thread bool busy; /* a tool may pass the call on */
  if (busy)
    return NULL;
  int saved_errno = errno;
  tool_starter *next = has_idle_sdk() ? NULL : (tool_starter *)dlsym(RTLD_NEXT, "ompt_start_tool");
  if (!next)
    next = in_loaded_tool();
  dlerror();
  errno = saved_errno;
  busy = true;
  void *tool = next ? next(omp_version, runtime_version) : NULL;
  busy = false;
  return tool;
}
