/* The hand-written part of the CUDA tracer: the functions that annotations.toml has the wrappers call. */
#pragma once

#include <time.h>

#include "activity.h"
#include "api.h"
#include "cupti.h"
#include "graphs.h"
#include "kernel_names.h"
#include "stream_timer.h"

/* In a wrapper: the name of the function that it traces. */
#define CUDA_FUNCTION (__func__ + sizeof "traced_" - 1)

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

/* For a lock that is held across a call to the driver. Gives up after a second, so it cannot hang the program. */
#define CUDA_LOCK(take, lock)                              \
  ({                                                       \
    struct timespec deadline = thapi_deadline(1000000000); \
    !take(lock, &deadline);                                \
  })

/* ---- contexts.c */

/* One life of a context. Events belong to a context, so its slot is the stream timer's "device". */
struct cuda_context {
  CUcontext handle;
  int slot; /* -1 if there is none */
  uint64_t life, device_id;
};

/* The second gives what the first has found, and calls no driver. Zero for an ordinal that there is not. */
void cuda_identify_devices(void);
uint64_t cuda_device_id(uint32_t ordinal);

struct cuda_context cuda_context_of(CUstream stream);
struct cuda_context cuda_context_in(int slot);
bool cuda_is_alive(const struct cuda_context *context);

/* Makes a context current for calls of our own. cuda_leave must follow unless it failed. */
enum cuda_visit { CUDA_NOT_ENTERED, CUDA_WAS_CURRENT, CUDA_PUSHED };
enum cuda_visit cuda_enter(CUcontext handle);
void cuda_leave(enum cuda_visit visit);

void cuda_context_created(CUcontext handle);
void cuda_context_ending(CUcontext handle);
void cuda_green_context_ending(CUgreenCtx green);
void cuda_primary_context_ending(CUdevice device);
bool cuda_primary_context_releasing(void);
void cuda_primary_context_released(bool held);

/* A release pauses the timer. Whoever has no later chance to harvest waits here for that to end. */
bool cuda_hold_endings(void);
void cuda_release_endings(bool held);

/* ---- events.c */

extern struct thapi_stream_timer *cuda_timer;

/* Our own calls go between these two, where no capture forbids them, in any thread or mode. */
CUstreamCaptureMode cuda_relax(void);
void cuda_restore_mode(CUstreamCaptureMode mode);

void cuda_prepare_to_harvest(void);
void cuda_harvest(enum thapi_harvest occasion);

/* Keep our events off the streams while a capture begins. */
bool cuda_hold_events(void);
void cuda_release_events(bool held);
void cuda_count_graphics_captures(int change);

/* ---- cupti.c */

extern struct cupti cuda_cupti;
extern struct thapi_activities *cuda_activities; /* NULL until CUPTI has started */

/* Starts CUPTI, if it can be had. Best done before any context exists. */
void cuda_choose_timer(void);
bool cuda_is_using_cupti(void);

/* Flushes CUPTI, if it is in use, in one of the ways of activity.h. */
void cuda_flush(void (*flush)(struct thapi_activities *));

/* NULL if CUPTI is not to time the command. */
struct thapi_open_command *cuda_open_command(const char *function);

/* The program is about to call this function of CUPTI's. Always false, so that the call goes unrecorded. */
bool cuda_yield_cupti(void *function);

/* ---- cupti_clock.c */

struct cuda_clock {
  int64_t offset;      /* CUPTI's time less ours */
  uint64_t sound_from; /* by ours; earlier times are distorted by a step of the clock */
};
struct cuda_clock cuda_read_clock(void);

/* ---- cupti_search.c */

/* Offers `start` the first copy of each major version, until it takes one. */
bool cuda_search_for_cupti(int newest_major, bool (*start)(void *library));

/* ---- cupti_records.c */

cupti_on_request cuda_give_buffer;
cupti_on_delivery cuda_take_buffer;
uint64_t cuda_flush_records(bool last);

/* Whether CUPTI holds a buffer that it asked for between these times. */
bool cuda_has_buffers_out(uint64_t since, uint64_t until);

/* ---- commands.c */

/* One call that may put a command on a stream. */
struct cuda_command {
  const char *function;
  CUstream stream;
  struct cuda_context context;
  bool captured;
  uint64_t id;
  struct thapi_open_command *open; /* if activity records time it */
  unsigned flags;                  /* for thapi_activity_issued */
  struct thapi_timing *timing;     /* if events do */
  CUstreamCaptureMode mode;
};

/* `kernel` is NULL unless the command is a launch. */
struct cuda_command cuda_begin(const char *function, CUstream stream, CUfunction kernel);
struct cuda_command cuda_begin_untimed(const char *function, CUstream stream);

/* For work that CUPTI's records of kernels, copies and fills leave out. */
struct cuda_command cuda_begin_with_events(const char *function, CUstream stream);

struct thapi_timing *cuda_hold_stream(const char *function, CUstream stream);
void cuda_release_stream(struct thapi_timing *turn);

/* If this is true, describe the command, which issues it, and then call cuda_finish. */
bool cuda_submitted(struct cuda_command *command, CUresult result);
void cuda_finish(const struct cuda_command *command);

#define CUDA_ISSUE(describe, ...)       \
  if (cuda_submitted(&command, result)) \
    describe(&command, ##__VA_ARGS__), cuda_finish(&command);

/* These fill in the backend, device and queue. */
void cuda_place(const struct cuda_command *command, struct thapi_command *description);
void cuda_issue(const struct cuda_command *command, struct thapi_command *description, uint64_t id);

/* Describes a command by the name of its function alone. */
void cuda_other(const struct cuda_command *command);

/* Tells cuda_query_stream whether the call returned only once its copy or fill had run. */
void cuda_note_transfer(const struct cuda_command *command, enum thapi_memory from, enum thapi_memory to);

/* After a call that waited for the device, or asked about it, and gave `result`. */
void cuda_waited(enum thapi_harvest occasion, CUresult result);

CUresult cuda_query_stream(real_cuStreamQuery real, const char *function, CUstream stream);

/* ---- kernels.c */

struct cuda_shape {
  uint32_t grid[3], block[3];
};
#define CUDA_SHAPE(of) \
  ((struct cuda_shape){{of gridDimX, of gridDimY, of gridDimZ}, {of blockDimX, of blockDimY, of blockDimZ}})

/* A launch takes a CUkernel or a CUfunction, and other calls only one of them. */
void cuda_note_kernel(const void *handle, bool is_kernel);

/* Handles have ended that we cannot list, and their addresses may come back. */
void cuda_doubt_names(void);

void cuda_load_kernel(CUfunction handle, CUcontext context);
void cuda_kernel(const struct cuda_command *command, CUfunction handle, struct cuda_shape shape);
void cuda_kernels_on_devices(const char *function, const CUDA_LAUNCH_PARAMS *launches, size_t count);

/* ---- transfers.c */

/* One end of a copy, as the program states it. */
struct cuda_end {
  uint64_t address;
  int type;
};
#define CUDA_ANY(address) ((struct cuda_end){(uintptr_t)(address), CU_MEMORYTYPE_UNIFIED})
#define CUDA_DEVICE(address) ((struct cuda_end){address, CU_MEMORYTYPE_DEVICE})
#define CUDA_ARRAY ((struct cuda_end){0, CU_MEMORYTYPE_ARRAY})
#define CUDA_END(end) \
  ((struct cuda_end){end##MemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)end##Host : end##Device, end##MemoryType})
#define CUDA_AREA(copy) ((uint64_t)(copy)->WidthInBytes * (copy)->Height)

enum thapi_memory cuda_memory_at(struct cuda_end end);
void cuda_copy(const struct cuda_command *command, struct cuda_end to, struct cuda_end from, uint64_t bytes);
void cuda_fill(const struct cuda_command *command, CUdeviceptr to, uint64_t bytes);
void cuda_copy_3d(const struct cuda_command *command, const CUDA_MEMCPY3D_BATCH_OP *copy);
void cuda_copy_batch(const struct cuda_command *command, const CUdeviceptr *to, const CUdeviceptr *from,
                     const size_t *sizes, size_t count);
void cuda_copy_3d_batch(const struct cuda_command *command, const CUDA_MEMCPY3D_BATCH_OP *copies, size_t count);

/* ---- graphs.c */

/* A graph's copies and fills are named after this, whichever form of it launches them. */
#define CUDA_GRAPH_LAUNCH "cuGraphLaunch"

bool cuda_has_graphs(void);
void cuda_graph_instantiated(CUgraphExec executable, CUgraph graph);
/* `graph` replaces a child graph's `node` or, if that is NULL, the whole. */
void cuda_graph_updated(CUgraphExec executable, CUgraphNode node, CUgraph graph);
void cuda_graph_copy_set(CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D *copy);
void cuda_graph_fill_set(CUgraphExec executable, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *fill);
void cuda_graph_node_set(CUgraphExec executable, CUgraphNode node, const CUgraphNodeParams *parameters);
void cuda_graph(struct cuda_command *command, CUgraphExec executable);

/* ---- lookup.c */

/* What to hand the program when the driver answered a lookup with `real`. */
void *cuda_intercept(const char *symbol, void *real, int version, uint64_t flags);
