/* The library that OMP_TOOL_LIBRARIES names, which loads the tracer. It is separate from the tracer because a
 * runtime silently skips a tool that does not load. */
#include <errno.h>

#include "state.h"

THAPI_PUBLIC void *ompt_start_tool(unsigned omp_version, const char *runtime_version) {
  (void)omp_version, (void)runtime_version;
  int saved_errno = errno;
  thapi_omp_note(&thapi_omp.started);
  void *tool = thapi_load("libthapi_omp_tracer.so", "thapi_omp_tool");
  errno = saved_errno;
  return tool;
}
