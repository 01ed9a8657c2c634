/* How we become a tool of rocprofiler-sdk, without exporting rocprofiler_configure or setting a variable.
 *
 * Each ROCm library announces itself to librocprofiler-register, which looks for a tool with dlsym and, if there is
 * one, opens the SDK or aborts. The SDK then collects its tools, once. We answer both of those lookups. */
#pragma once

#include <sys/types.h>

#include "preload.h"

struct thapi_rocprofiler_state {
  pid_t hsa_pid;     /* of the process in which the HSA runtime announced itself */
  void *sdk;         /* handle of the copy that took us as a tool */
  char refusal[400]; /* why we are not one, worded to follow "because"; may be empty */
};

extern THAPI_PUBLIC struct thapi_rocprofiler_state thapi_rocprofiler;

/* Whether a tool of the user's would start the SDK, as seen from the library that holds `caller`, which may be NULL. */
THAPI_PUBLIC bool thapi_rocprofiler_has_announced_tool(const void *caller);

/* What a dlsym of a name that begins with "rocprofiler_" gets, or NULL to let the real one answer. */
void *answer_rocprofiler(void *handle, const char *name, const void *caller);
