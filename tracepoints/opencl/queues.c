/* Turns profiling on in the program's queues, and answers its questions as if we had not. */
#include "tracer.h"

static struct thapi_map by_handle;

static struct opencl_queue *known(cl_command_queue handle) {
  thapi_lock();
  struct opencl_queue *queue = thapi_map_get(&by_handle, (uintptr_t)handle);
  thapi_unlock();
  return queue;
}

static cl_queue_properties *copy_of(const cl_queue_properties *list, size_t spare_items) {
  size_t length = list ? opencl_pairs_length(list) : 1;
  cl_queue_properties *copy = calloc(length + spare_items, sizeof *copy);
  if (copy && list)
    memcpy(copy, list, length * sizeof *copy);
  return copy;
}

static struct opencl_queue *remember(cl_command_queue handle, cl_device_id device, bool hidden,
                                     const cl_queue_properties *properties) {
  struct opencl_device identity = opencl_identify(device);
  thapi_lock();
  struct opencl_queue *queue = thapi_map_get(&by_handle, (uintptr_t)handle);
  if (!queue && (queue = calloc(1, sizeof *queue)))
    thapi_map_put(&by_handle, (uintptr_t)handle, queue);
  if (queue) {
    queue->device = identity;
    queue->profiling_hidden = hidden;
    free(queue->properties);
    queue->properties = properties ? copy_of(properties, 0) : NULL;
  }
  thapi_unlock();
  return queue;
}

struct opencl_queue *opencl_queue_of(cl_command_queue handle) {
  struct opencl_queue *queue = known(handle);
  cl_device_id device;
  /* An unknown queue comes from a vendor's extension that is not in the model. */
  if (!queue && REAL(clGetCommandQueueInfo)(handle, CL_QUEUE_DEVICE, sizeof device, &device, NULL) == CL_SUCCESS)
    queue = remember(handle, device, false, NULL);
  return queue;
}

cl_command_queue opencl_event_queue(cl_event event) {
  cl_command_queue handle = NULL;
  REAL(clGetEventInfo)(event, CL_EVENT_COMMAND_QUEUE, sizeof handle, &handle, NULL);
  return handle;
}

static bool needs_profiling(cl_command_queue_properties flags) {
  return opencl_is_timing() && !(flags & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE));
}

/* If the driver refuses our version of a request, the program gets the answer to its own. */
cl_command_queue opencl_create_queue(real_clCreateCommandQueue real, cl_context context, cl_device_id device,
                                     cl_command_queue_properties flags, cl_int *status) {
  cl_command_queue handle = NULL;
  if (needs_profiling(flags))
    handle = real(context, device, flags | CL_QUEUE_PROFILING_ENABLE, status);
  bool hidden = handle;
  if (!handle)
    handle = real(context, device, flags, status);
  if (handle)
    remember(handle, device, hidden, NULL);
  return handle;
}

cl_command_queue opencl_create_queue_with_properties(real_clCreateCommandQueueWithProperties real, cl_context context,
                                                     cl_device_id device, const cl_queue_properties *properties,
                                                     cl_int *status) {
  cl_command_queue handle = NULL;
  cl_queue_properties *ours = copy_of(properties, 2);
  if (ours) {
    size_t at = 0;
    while (ours[at] && ours[at] != CL_QUEUE_PROPERTIES)
      at += 2;
    if (needs_profiling(ours[at + 1])) {
      ours[at] = CL_QUEUE_PROPERTIES;
      ours[at + 1] |= CL_QUEUE_PROFILING_ENABLE;
      handle = real(context, device, ours, status);
    }
    free(ours);
  }
  bool hidden = handle;
  if (!handle)
    handle = real(context, device, properties, status);
  if (handle)
    remember(handle, device, hidden, properties);
  return handle;
}

/* Profiling stays on: the program's switch only shows it or hides it. */
cl_int opencl_set_queue_property(real_clSetCommandQueueProperty real, cl_command_queue handle,
                                 cl_command_queue_properties flags, cl_bool enable,
                                 cl_command_queue_properties *old_flags) {
  const cl_command_queue_properties profiling = CL_QUEUE_PROFILING_ENABLE;
  struct opencl_queue *queue = opencl_is_timing() ? known(handle) : NULL;
  cl_int status = real(handle, queue && !enable ? flags & ~profiling : flags, enable, old_flags);
  if (queue && status == CL_SUCCESS) {
    if (old_flags && queue->profiling_hidden)
      *old_flags &= ~profiling;
    if (flags & profiling)
      queue->profiling_hidden = !enable;
  }
  return status;
}

static cl_int answer_with_own_list(const struct opencl_queue *queue, size_t size, void *value, size_t *size_out) {
  const cl_queue_properties *list = queue->properties;
  size_t needed = list ? opencl_pairs_length(list) * sizeof *list : 0;
  if (value && size < needed)
    return CL_INVALID_VALUE;
  if (value && list)
    memcpy(value, list, needed);
  if (size_out)
    *size_out = needed;
  return CL_SUCCESS;
}

cl_int opencl_get_queue_info(real_clGetCommandQueueInfo real, cl_command_queue handle, cl_command_queue_info what,
                             size_t size, void *value, size_t *size_out) {
  struct opencl_queue *queue = known(handle);
  if (!queue || !queue->profiling_hidden)
    return real(handle, what, size, value, size_out);

  if (what == CL_QUEUE_PROPERTIES_ARRAY) {
    size_t ignored;
    cl_int status = real(handle, what, 0, NULL, &ignored); /* drivers before 3.0 refuse the question */
    return status == CL_SUCCESS ? answer_with_own_list(queue, size, value, size_out) : status;
  }
  cl_int status = real(handle, what, size, value, size_out);
  if (what == CL_QUEUE_PROPERTIES && status == CL_SUCCESS && value) {
    cl_command_queue_properties flags;
    memcpy(&flags, value, sizeof flags);
    flags &= ~(cl_command_queue_properties)CL_QUEUE_PROFILING_ENABLE;
    memcpy(value, &flags, sizeof flags);
  }
  return status;
}

bool opencl_profiling_is_hidden(cl_event event) {
  struct opencl_queue *queue = event ? known(opencl_event_queue(event)) : NULL;
  return queue && queue->profiling_hidden;
}
