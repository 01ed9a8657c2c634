/* What is loaded. These only read the loader's list, which is safe while the process is exiting. */
#pragma once

#include <stdbool.h>

struct loaded {
  bool runtime; /* LLVM's, or Intel's */
  bool offload; /* libomptarget */
  bool llvm;
};

struct loaded loaded_runtimes(void);

/* Whether an object other than ours and the runtime's has OMPT's entry point. */
bool has_loaded_tool(void);
