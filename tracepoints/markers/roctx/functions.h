/* Lists the ROCTx functions that are traced. */
#pragma once

/* Sorted by name, for the dlsym hook, with each one's position. */
#define ROCTX_FUNCTIONS(EACH)  \
  EACH(0, roctxMarkA)          \
  EACH(1, roctxProfilerPause)  \
  EACH(2, roctxProfilerResume) \
  EACH(3, roctxRangePop)       \
  EACH(4, roctxRangePushA)     \
  EACH(5, roctxRangeStartA)    \
  EACH(6, roctxRangeStop)
