/* The hand-written part of the OpenCL tracer, as annotations.toml calls it. */
#pragma once

#include "api.h"
#include "runtime.h"

/* ---- Lengths of arguments */

/* A count that no device accepts says nothing about the arrays that come with it. */
static inline size_t opencl_dimensions(cl_uint work_dim) { return work_dim <= 3 ? work_dim : 0; }

/* Property lists of every type have 64-bit items. The length includes the closing zero. */
static inline size_t opencl_length_by(const void *list, size_t step) {
  size_t length = 0;
  while (((const uint64_t *)list)[length])
    length += step;
  return length + 1;
}

static inline size_t opencl_pairs_length(const void *list) { return opencl_length_by(list, 2); }

static inline size_t opencl_list_length(const void *list) { return opencl_length_by(list, 1); }

/* ---- devices.c */

struct opencl_device {
  uint64_t id;        /* of the root device; the same in every process on the host */
  uint64_t subdevice; /* the handle of a sub-device; `id` again for a root device */
};

struct opencl_device opencl_identify(cl_device_id device);

/* ---- queues.c */

struct opencl_command;

/* Never freed: the program may ask an event for its profile after it has released the queue. A new
 * queue at the same address takes the record over. */
struct opencl_queue {
  struct opencl_device device;
  bool profiling_hidden;
  cl_queue_properties *properties;     /* the program's own list; may be NULL */
  struct opencl_command *first, *last; /* commands that are not timed yet, oldest first */
  struct opencl_queue *next, **link;   /* among the queues that have such commands */
};

struct opencl_queue *opencl_queue_of(cl_command_queue handle);
cl_command_queue opencl_event_queue(cl_event event);

cl_command_queue opencl_create_queue(real_clCreateCommandQueue real, cl_context context, cl_device_id device,
                                     cl_command_queue_properties flags, cl_int *status);
cl_command_queue opencl_create_queue_with_properties(real_clCreateCommandQueueWithProperties real, cl_context context,
                                                     cl_device_id device, const cl_queue_properties *properties,
                                                     cl_int *status);
cl_int opencl_set_queue_property(real_clSetCommandQueueProperty real, cl_command_queue handle,
                                 cl_command_queue_properties flags, cl_bool enable,
                                 cl_command_queue_properties *old_flags);
cl_int opencl_get_queue_info(real_clGetCommandQueueInfo real, cl_command_queue handle, cl_command_queue_info what,
                             size_t size, void *value, size_t *size_out);
bool opencl_profiling_is_hidden(cl_event event);

/* ---- commands.c */

struct opencl_enqueue {
  cl_command_queue queue;
  cl_kernel kernel;
  cl_uint dimensions;
  const size_t *global_size, *local_size;
  cl_event lent; /* where the driver puts the event when the program wants none */
};

bool opencl_is_timing(void);

/* The `event` argument to pass to the driver. */
cl_event *opencl_lend_event(struct opencl_enqueue *enqueue, cl_event *event);

/* Starts timing the command if `ok`. Returns the program's own `event` argument. */
cl_event *opencl_enqueued(struct opencl_enqueue *enqueue, cl_event *event, bool ok);

/* Writes the timings of finished commands. Never waits. */
void opencl_collect(void);

void opencl_hide_reference(cl_event event, void *count);

static inline bool opencl_is_over(const void *execution_status) {
  cl_int status;
  memcpy(&status, execution_status, sizeof status);
  return status <= CL_COMPLETE;
}

/* ---- traffic.c */

extern struct thapi_allocations opencl_allocations;

enum thapi_memory opencl_memory_at(const void *address);
uint64_t opencl_volume(const size_t region[3]);
uint64_t opencl_image_bytes(cl_mem image, const size_t region[3]);
void opencl_read(uint64_t bytes, const void *destination);
void opencl_write(uint64_t bytes, const void *source);
void opencl_copy(uint64_t bytes);
void opencl_fill(uint64_t bytes, enum thapi_memory destination);
void opencl_make_available(uint64_t bytes);
