/* Device commands, in one form for every API whose tracer works out the times itself. The numbers
 * are part of the trace format. */
#pragma once

#include "runtime.h"

/* As in thapi_py/registry.py. */
enum thapi_backend {
  THAPI_ZE = 1,
  THAPI_CUDA = 3,
  THAPI_OMP = 5,
  THAPI_HIP = 6,
  THAPI_ITT = 9,
  THAPI_NVTX = 10,
  THAPI_ROCTX = 11,
  THAPI_REGION = 12
};

enum thapi_kind { THAPI_OTHER = 0, THAPI_KERNEL = 1, THAPI_COPY = 2, THAPI_FILL = 3, THAPI_BARRIER = 4 };

/* A command in parts has no row of its own. Its `activity` events, if it has any, come before that outcome. */
enum thapi_outcome { THAPI_TIMED = 0, THAPI_NOT_TIMED = 1, THAPI_FAILED = 2, THAPI_IN_PARTS = 3 };

#define THAPI_UNKNOWN_SIZE UINT64_MAX

/* Zero is "none" or "unknown" in every field. Each execution of a copy or a fill is traffic too. */
struct thapi_command {
  uint8_t backend, kind, source, destination;
  bool has_engine;
  uint16_t simd;
  uint64_t name_id, device, subdevice, queue;
  uint64_t bytes; /* of a copy or a fill; may be THAPI_UNKNOWN_SIZE */
  uint32_t grid[3], block[3];
  uint32_t engine[2]; /* ordinal and index */
};

/* False under --no-profile, and once the recording has ended. */
THAPI_PUBLIC bool thapi_is_timing(void);

/* Makes `command` a copy or, with no source, a fill, named as in "function(M2D)". Takes the lock. */
THAPI_PUBLIC void thapi_describe_transfer(struct thapi_command *command, const char *function, uint64_t bytes,
                                          enum thapi_memory source, enum thapi_memory destination);

/* One execution, written inside the call that starts it. With an id of zero it is only traffic. */
THAPI_PUBLIC void thapi_command_issued(const struct thapi_command *command, uint64_t id);

/* At most one of these follows or precedes it, from any thread. `start` is as by thapi_now. A command
 * with neither counts as not timed, but stays in the reader's memory until the trace ends. */
THAPI_PUBLIC void thapi_command_timed(uint64_t id, uint64_t start, uint64_t duration);
THAPI_PUBLIC void thapi_command_ended(uint64_t id, enum thapi_outcome outcome);
