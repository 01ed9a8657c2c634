/* What annotations.toml calls. */
#pragma once

#include "api.h"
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

int hip_runtime_major(void);
int hip_current_device(void); /* -1 if unknown, like the next */
int hip_device_of(hipStream_t stream);
uint64_t hip_device_id(int device);

/* ---- commands.c */

/* One call that may put a command on a stream. */
struct hip_command {
  const char *function;
  hipStream_t stream;
  int device;
  bool counted;
  uint64_t id;
  struct thapi_timing *timing;
  hipError_t saved_error;
};

struct hip_command hip_begin(const char *function, hipStream_t stream);

/* For a call that spans several streams, whose commands are counted but not timed. */
struct hip_command hip_begin_untimed(const char *function, hipStream_t stream);

/* If this is true, describe the command, which issues it, and then call hip_finish. */
bool hip_submitted(struct hip_command *command, bool ok);
void hip_finish(struct hip_command *command);

#define HIP_ISSUE(describe, ...)                                                                            \
  if (hip_submitted(&command, ok)) {                                                                        \
    describe(&command, ##__VA_ARGS__);                                                                      \
    hip_finish(&command);                                                                                   \
  }

/* Fills in the backend, device and queue. */
void hip_issue(const struct hip_command *command, struct thapi_command *description, uint64_t id);

/* Describes a command by the name of its function alone. */
void hip_other(const struct hip_command *command);

hipError_t hip_query_stream(real_hipStreamQuery real, const char *function, hipStream_t stream);
void hip_harvest(enum thapi_harvest occasion);
void hip_before_reset(void);

void hip_capture_beginning(void);
void hip_capture_begun(const char *function, hipStream_t stream, bool ok);
void hip_capture_ended(const char *function, hipStream_t stream, hipError_t result);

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

void hip_forget_memory_of(int device);

/* ---- transfers.c */

/* Stands for an end that is a symbol or an array. */
#define HIP_ON_DEVICE ((const void *)UINTPTR_MAX)

void hip_copy(const struct hip_command *command, const void *to, const void *from, uint64_t bytes, int kind);
void hip_fill(const struct hip_command *command, const void *to, uint64_t bytes);
void hip_copy_3d(const struct hip_command *command, const struct hipMemcpy3DParms *copy);
void hip_copy_3d_peer(const struct hip_command *command, const hipMemcpy3DPeerParms *copy);
void hip_driver_copy_2d(const struct hip_command *command, const hip_Memcpy2D *copy);
void hip_driver_copy_3d(const struct hip_command *command, const HIP_MEMCPY3D *copy);
void hip_copy_batch(const struct hip_command *command, void **to, void **from, const size_t *sizes, size_t count);
void hip_copy_3d_batch(const struct hip_command *command, const struct hipMemcpy3DBatchOp *copies, size_t count);

/* ---- lookup.c */

/* What to hand the program when the runtime answered a lookup of `symbol` with `real`. */
void *hip_intercept(const char *symbol, void *real);
