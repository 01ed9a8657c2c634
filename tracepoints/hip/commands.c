/* Issues each command, and has the stream timer time it with HIP's events. */
#include "tracer.h"

/* An event belongs to the device that was current when it was made. */
static void *create_event(int device) {
  int current = hip_current_device();
  if (device != current && REAL(hipSetDevice)(device) != hipSuccess)
    return NULL;
  hipEvent_t event;
  hipError_t result = REAL(hipEventCreate)(&event);
  if (device != current)
    REAL(hipSetDevice)(current);
  return result == hipSuccess ? event : NULL;
}

static bool record_event(void *event, void *stream) { return REAL(hipEventRecord)(event, stream) == hipSuccess; }

/* Not hipEventQuery: in later releases of ROCm 6 it looks into the event's stream, which the program may
 * have destroyed. This gives the same answers. */
static enum thapi_progress query_event(void *event) {
  float zero;
  hipError_t result = REAL(hipEventElapsedTime)(&zero, event, event);
  if (result == hipErrorNotReady)
    return THAPI_EVENT_RUNNING;
  return result == hipSuccess ? THAPI_EVENT_FINISHED : THAPI_EVENT_FAILED;
}

static bool elapsed(void *from, void *to, float *milliseconds) {
  return REAL(hipEventElapsedTime)(milliseconds, from, to) == hipSuccess;
}

static void destroy_event(void *event) { REAL(hipEventDestroy)(event); }

static enum thapi_stream_kind kind_of(void *stream) {
  unsigned flags = 0;
  if (!stream)
    return THAPI_LEGACY_STREAM;
  bool known = stream != HIP_STREAM_PER_THREAD && REAL(hipStreamGetFlags)(stream, &flags) == hipSuccess;
  return known && flags & 1 /* hipStreamNonBlocking */ ? THAPI_NON_BLOCKING_STREAM : THAPI_BLOCKING_STREAM;
}

static struct thapi_stream_timer *timer;

__attribute__((constructor)) static void make_timer(void) {
  timer = thapi_timer_new(
      &(struct thapi_event_functions){create_event, record_event, query_event, elapsed, destroy_event, kind_of});
}

void hip_harvest(enum thapi_harvest occasion) {
  if (!timer || !thapi_timer_has_pending(timer))
    return;
  hipError_t saved = hip_save_error();
  thapi_timer_harvest(timer, occasion);
  hip_restore_error(saved);
}

static void prepare_to_harvest(void) {
  /* Finding a function takes the dynamic linker's lock, and a constructor that holds that lock may be
   * waiting for the harvester. So those that the harvester calls are found beforehand. */
  (void)REAL(hipEventElapsedTime);
  (void)REAL(hipEventDestroy);
  thapi_timer_at_exit(timer, THIS_API_BIT, hip_harvest);
}

/* The default stream as our own calls must name it. Older runtimes do not know hipStreamLegacy. */
static hipStream_t stream_meant(const char *function, hipStream_t stream) {
  if (stream && stream != HIP_STREAM_LEGACY)
    return stream;
  return strstr(function, "_spt") ? HIP_STREAM_PER_THREAD : NULL;
}

/* Never zero, and different for each thread's default stream. */
static uintptr_t queue_of(hipStream_t stream) {
  static __thread char own_stream;
  if (stream == HIP_STREAM_PER_THREAD)
    return (uintptr_t)&own_stream;
  return (uintptr_t)(stream ? stream : HIP_STREAM_LEGACY);
}

static struct hip_command begin(const char *function, hipStream_t stream, bool timed) {
  struct hip_command command = {.function = function, .stream = stream_meant(function, stream), .device = -1};
  if (!hip_owns_commands())
    return command;
  hipError_t saved = hip_save_error();
  /* This fails for a bad handle, and for the default stream while a capture has a claim on it. */
  hipStreamCaptureStatus capture = hipStreamCaptureStatusNone;
  bool usable = REAL(hipStreamIsCapturing)(command.stream, &capture) == hipSuccess;
  command.counted = !usable || capture == hipStreamCaptureStatusNone;
  if (command.counted)
    command.device = usable ? hip_device_of(command.stream) : hip_current_device();
  if (command.counted && usable && timed && timer && thapi_is_timing()) {
    prepare_to_harvest();
    command.timing = thapi_timer_start(timer, command.device, command.stream, queue_of(command.stream));
  }
  hip_restore_error(saved);
  return command;
}

struct hip_command hip_begin(const char *function, hipStream_t stream) { return begin(function, stream, true); }

struct hip_command hip_begin_untimed(const char *function, hipStream_t stream) {
  return begin(function, stream, false);
}

static bool may_block(const char *function) { return !strstr(function, "Async") && !strstr(function, "Launch"); }

/* The queue of this thread's latest command, if that was a blocking call with an end event of ours. */
static __thread uintptr_t blocked_on;

/* After a blocking call the program may count on an idle stream, while our end event is still on its way. */
hipError_t hip_query_stream(real_hipStreamQuery real, const char *function, hipStream_t stream) {
  hipError_t result = real(stream);
  if (blocked_on != queue_of(stream_meant(function, stream)))
    return result;
  blocked_on = 0;
  for (long nap = 0; result == hipErrorNotReady && thapi_grace_nap(&nap);)
    result = real(stream);
  return result;
}

bool hip_submitted(struct hip_command *command, bool ok) {
  if (!ok || !command->counted || !hip_owns_commands()) {
    if (command->timing)
      thapi_timer_cancel(timer, command->timing);
    return false;
  }
  command->saved_error = hip_save_error();
  command->id = command->timing || thapi_is_timing() ? thapi_new_command_id() : 0;
  blocked_on = command->timing && may_block(command->function) ? queue_of(command->stream) : 0;
  if (command->timing)
    thapi_timer_stop(timer, command->timing, command->id, blocked_on);
  else if (command->id)
    thapi_command_ended(command->id, THAPI_NOT_TIMED);
  return true;
}

void hip_issue(const struct hip_command *command, struct thapi_command *description, uint64_t id) {
  if (!id && description->kind != THAPI_COPY && description->kind != THAPI_FILL)
    return;
  description->backend = THAPI_HIP;
  description->device = description->subdevice = hip_device_id(command->device);
  description->queue = queue_of(command->stream);
  thapi_command_issued(description, id);
}

void hip_other(const struct hip_command *command) {
  hip_issue(command, &(struct thapi_command){.name_id = thapi_name_id(command->function)}, command->id);
}

void hip_finish(struct hip_command *command) {
  if (command->timing)
    thapi_timer_harvest(timer, THAPI_IN_PASSING);
  hip_restore_error(command->saved_error);
}

void hip_before_reset(void) {
  if (!hip_owns_commands())
    return;
  hipError_t saved = hip_save_error();
  int device = hip_current_device();
  if (timer)
    thapi_timer_leave_device(timer, device);
  hip_forget_memory_of(device);
  hip_restore_error(saved);
}

/* The streams on which a capture began. Each holds one pause of the timer. */
static struct thapi_map captures;

void hip_capture_beginning(void) {
  if (timer)
    thapi_timer_pause(timer);
}

void hip_capture_begun(const char *function, hipStream_t stream, bool ok) {
  uintptr_t queue = queue_of(stream_meant(function, stream));
  thapi_lock();
  bool opened = ok && !thapi_map_get(&captures, queue) && thapi_map_put(&captures, queue, &captures);
  thapi_unlock();
  if (timer && !opened)
    thapi_timer_resume(timer);
}

/* A spoilt capture ends too, though with an error. Other errors leave it open. */
void hip_capture_ended(const char *function, hipStream_t stream, hipError_t result) {
  if (result != hipSuccess && result != hipErrorStreamCaptureInvalidated && result != hipErrorStreamCaptureUnjoined)
    return;
  uintptr_t queue = queue_of(stream_meant(function, stream));
  thapi_lock();
  bool was_open = thapi_map_get(&captures, queue);
  thapi_map_remove(&captures, queue);
  thapi_unlock();
  if (timer && was_open)
    thapi_timer_resume(timer);
}
