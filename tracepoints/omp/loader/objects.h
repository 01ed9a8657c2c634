/* What is loaded. These only read the loader's list, which is safe while the process is exiting. */
#pragma once

#include <stdbool.h>

struct loaded {
  bool runtime; /* LLVM's, or Intel's */
  bool offload; /* libomptarget */
  bool llvm;
};

struct loaded loaded_runtimes(void);

/* Whether rocprofiler-sdk has OMPT's entry point, and no profiler of the user's that could want it. */
bool has_idle_sdk(void);

/* Whether an object other than such an SDK, ours and the runtime's has that entry point. */
bool has_loaded_tool(void);

/* Gives the path of the first such library, in PATH_MAX bytes. */
bool find_tool_library(char *path);
