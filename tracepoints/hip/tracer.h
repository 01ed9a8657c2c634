/* The hand-written part of the HIP tracer: the functions that annotations.toml has the wrappers call. */
#pragma once

#include "activity.h"
#include "api.h"
#include "graphs.h"
#include "kernel_names.h"
#include "stream_timer.h"

/* In a wrapper: the name of the function that it traces. */
#define HIP_FUNCTION (__func__ + sizeof "traced_" - 1)

#define HIP_STREAM_LEGACY ((hipStream_t)1)
#define HIP_STREAM_PER_THREAD ((hipStream_t)2)

/* ---- last_error.c */

/* Every call of our own goes between these two, and none follows a call of the program that failed. */
hipError_t hip_save_error(void);
void hip_restore_error(hipError_t saved);

/* What the program must get when hipGetLastError or hipPeekAtLastError gave `result`. */
hipError_t hip_last_error(hipError_t result, bool clear);

/* ---- devices.c */

/* False on top of another traced API, which then counts each command and byte, and without a device.
 * Starts the runtime, so it is only for calls that would start it anyway. */
bool hip_owns_commands(void);

#define HIP_VERSION(major, minor) ((major) * 10000000 + (minor) * 100000)
int hip_runtime_version(void);

int hip_current_device(void); /* -1 if unknown, like the next */
int hip_device_of(hipStream_t stream);
uint64_t hip_device_id(int device);

/* ---- commands.c */

/* One call that may put a command on a stream, or that describes a node of a graph. */
struct hip_command {
  const char *function;
  hipStream_t stream;
  int device;
  bool counted, captured;
  uint64_t id;
  struct thapi_timing *timing; /* until its end event is recorded */
  struct thapi_open_command *activity;
  unsigned flags; /* for thapi_activity_issued */
  hipGraphExec_t executable;
  hipGraphNode_t node;
  hipError_t saved_error;
};

/* The default stream as our own calls must name it. */
hipStream_t hip_stream_meant(const char *function, hipStream_t stream);

/* Never zero, and different for each thread's default stream. */
uintptr_t hip_queue_of(hipStream_t stream);

struct hip_command hip_begin(const char *function, hipStream_t stream);

/* After a call that spans several streams. Events cannot time its commands, which are only counted. The SDK has
 * records of them, as work without a command. */
struct hip_command hip_begin_untimed(const char *function, hipStream_t stream);

/* Around a call that holds a stream up, and so must not come between the events around another thread's command. */
struct thapi_timing *hip_hold_stream(const char *function, hipStream_t stream);
void hip_release_stream(struct thapi_timing *turn);

/* If one of these is true, describe the command or the node, and then call hip_finish. `executable` is NULL for a
 * node of a graph that is still to be instantiated. */
bool hip_submitted(struct hip_command *command, bool ok);
bool hip_node_changed(struct hip_command *command, hipGraphExec_t executable, hipGraphNode_t node);
void hip_finish(struct hip_command *command);

#define HIP_ISSUE(describe, ...)       \
  if (hip_submitted(&command, ok)) {   \
    describe(&command, ##__VA_ARGS__); \
    hip_finish(&command);              \
  }

#define HIP_NODE(executable, node, describe, ...)           \
  struct hip_command command;                               \
  if (ok && hip_node_changed(&command, executable, node)) { \
    describe(&command, __VA_ARGS__);                        \
    hip_finish(&command);                                   \
  }

/* Both fill in the backend, device and queue. */
void hip_place(const struct hip_command *command, struct thapi_command *description);
void hip_issue(const struct hip_command *command, struct thapi_command *description, uint64_t id);

/* Describes a command by the name of its function alone. */
void hip_other(struct hip_command *command);

/* After a synchronising call. */
void hip_waited(hipError_t result);

/* A wait that began when `id` was taken has seen the end of this stream or, with no function, of the device. */
void hip_drained(const char *function, hipStream_t stream, uint64_t id);
void hip_before_reset(void);

/* ---- events.c */

extern struct thapi_stream_timer *hip_timer; /* NULL without memory */

struct thapi_timing *hip_start_events(const struct hip_command *command);
void hip_stop_events(struct hip_command *command, bool blocked);
void hip_harvest_events(enum thapi_harvest occasion);

hipError_t hip_query_stream(real_hipStreamQuery real, const char *function, hipStream_t stream);

void hip_capture_beginning(void);
void hip_capture_begun(const char *function, hipStream_t stream, bool ok);
void hip_capture_ended(const char *function, hipStream_t stream, hipError_t result);

/* ---- blocking.c */

struct hip_end {
  const void *address;
  enum thapi_memory kind;
};

bool hip_copy_blocks(const char *function, struct hip_end to, struct hip_end from);
bool hip_fill_blocks(const char *function, struct hip_end to);

/* ---- graphs.c */

/* For a statement that makes calls of our own. */
#define HIP_OWN_CALLS(statement)         \
  if (hip_owns_commands()) {             \
    hipError_t saved = hip_save_error(); \
    statement;                           \
    hip_restore_error(saved);            \
  }

/* The node that the thread's last call added to the stream's capture. NULL if unknown. */
hipGraphNode_t hip_captured_node(hipStream_t stream);

void hip_node_described(hipGraphExec_t executable, hipGraphNode_t node, const struct thapi_command *description);
void hip_fill_parameters(struct hip_command *command, const hipMemsetParams *fill);
void hip_driver_fill_parameters(struct hip_command *command, const hipMemsetParams *fill);
void hip_node_parameters(struct hip_command *command, const hipGraphNodeParams *parameters);

/* A child graph's node, or with no node a whole executable graph, now does what `graph` does. */
void hip_graph_set(hipGraphExec_t executable, hipGraphNode_t node, hipGraph_t graph);
void hip_graph_update_failed(hipGraphExec_t executable, const hipGraphNode_t *refused);

/* `original` is NULL unless it is a clone. */
void hip_graph_made(hipGraph_t graph, hipGraph_t original);
void hip_graph_ending(hipGraph_t graph);
void hip_node_ending(hipGraphNode_t node);
void hip_graph_instantiated(hipGraphExec_t executable, hipGraph_t graph);
void hip_executable_ending(hipGraphExec_t executable);
void hip_node_enabled(hipGraphExec_t executable, hipGraphNode_t node, bool enabled);
void hip_graph_launch(struct hip_command *command, hipGraphExec_t executable);

/* ---- graph_kernels.c. A graph that is not known has none. */

void hip_set_kernel_count(hipGraphExec_t executable, unsigned count);
void hip_enable_kernel(hipGraphExec_t executable, hipGraphNode_t node, bool enabled);
unsigned hip_kernel_count(hipGraphExec_t executable);

/* ---- kernels.c */

void hip_kernel(const struct hip_command *command, const void *stub, dim3 grid, dim3 block);
void hip_module_kernel(const struct hip_command *command, hipFunction_t function, dim3 grid, dim3 block);
void hip_kernels_on_devices(const char *function, const hipLaunchParams *launches, size_t count);
void hip_module_kernels_on_devices(const char *function, const hipFunctionLaunchParams *launches, size_t count);

#define HIP_DIM3(prefix) ((dim3){prefix##X, prefix##Y, prefix##Z})

/* The grid of a launch that gives its size in work items. */
dim3 hip_grid_of(dim3 items, dim3 block);

/* hipLaunchByPtr takes its configuration from an earlier call of the thread. */
struct hip_configuration {
  dim3 grid, block;
  hipStream_t stream;
};
void hip_push_configuration(dim3 grid, dim3 block, hipStream_t stream);
struct hip_configuration hip_pop_configuration(void);

/* ---- memory.c */

extern struct thapi_allocations hip_allocations;

/* The block belongs to the current device. */
void hip_allocated(const void *start, size_t size, enum thapi_memory kind);

/* For calls that give an address and no size. */
void hip_mapped(void *address, enum thapi_memory kind);
void hip_symbol_located(const void *address, const void *symbol);

/* False unless both are known. */
bool hip_are_on_different_devices(const void *one, const void *other);

void hip_forget_memory_of(int device);

/* ---- transfers.c */

/* Stands for an end that is a symbol or an array. */
#define HIP_ON_DEVICE ((const void *)UINTPTR_MAX)

void hip_copy(struct hip_command *command, const void *to, const void *from, uint64_t bytes, int kind);
void hip_fill(struct hip_command *command, const void *to, uint64_t bytes);
void hip_copy_3d(struct hip_command *command, const struct hipMemcpy3DParms *copy);
void hip_copy_3d_peer(struct hip_command *command, const hipMemcpy3DPeerParms *copy);
void hip_driver_copy_2d(struct hip_command *command, const hip_Memcpy2D *copy);
void hip_driver_copy_3d(struct hip_command *command, const HIP_MEMCPY3D *copy);
void hip_copy_batch(struct hip_command *command, void **to, void **from, const size_t *sizes, size_t count);
void hip_copy_3d_batch(struct hip_command *command, const struct hipMemcpy3DBatchOp *copies, size_t count);

/* ---- lookup.c */

/* What to hand the program when the runtime answered a lookup of `symbol` with `real`. */
void *hip_intercept(const char *symbol, void *real);
