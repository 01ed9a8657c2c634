/* Implements the stream timer's operations with HIP events, for when rocprofiler-sdk is not in use. */
#include "tracer.h"

/* By default each event writes back and invalidates the caches. Runtimes before ROCm 5.6 refuse the flag. */
static hipError_t create_light_event(hipEvent_t *event) {
  static bool refused;
  if (!__atomic_load_n(&refused, __ATOMIC_RELAXED) &&
      REAL(hipEventCreateWithFlags)(event, hipEventDisableSystemFence) == hipSuccess)
    return hipSuccess;
  hipError_t result = REAL(hipEventCreate)(event);
  if (result == hipSuccess)
    __atomic_store_n(&refused, true, __ATOMIC_RELAXED);
  return result;
}

/* An event belongs to the device that was current when it was made. */
static void *create_event(int device) {
  int current = hip_current_device();
  if (device != current && REAL(hipSetDevice)(device) != hipSuccess)
    return NULL;
  hipEvent_t event;
  hipError_t result = create_light_event(&event);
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

struct thapi_stream_timer *hip_timer;

__attribute__((constructor)) static void make_timer(void) {
  hip_timer = thapi_timer_new(
      &(struct thapi_event_functions){create_event, record_event, query_event, elapsed, destroy_event, kind_of});
}

void hip_harvest_events(enum thapi_harvest occasion) {
  if (!hip_timer || !thapi_timer_has_pending(hip_timer))
    return;
  hipError_t saved = hip_save_error();
  thapi_timer_harvest(hip_timer, occasion);
  hip_restore_error(saved);
}

struct thapi_timing *hip_start_events(const struct hip_command *command) {
  if (!hip_timer || !thapi_allows_timer(THAPI_EVENT_TIMER))
    return NULL;
  /* Finding a function takes the dynamic linker's lock, and a constructor that holds that lock may be
   * waiting for the harvester. So those that the harvester calls are found beforehand. */
  (void)REAL(hipEventElapsedTime);
  (void)REAL(hipEventDestroy);
  thapi_timer_at_exit(hip_timer, THIS_API_BIT, hip_harvest_events);
  return thapi_timer_start(hip_timer, command->device, command->stream, hip_queue_of(command->stream));
}

/* The queue of this thread's latest command, if that was a blocking call with an end event of ours. */
static __thread uintptr_t blocked_on;

void hip_stop_events(struct hip_command *command, bool blocked) {
  blocked_on = blocked ? hip_queue_of(command->stream) : 0;
  thapi_timer_stop(hip_timer, command->timing, command->id, blocked);
  command->timing = NULL;
}

/* After a blocking call the program may count on an idle stream, while our end event is still on its way. */
hipError_t hip_query_stream(real_hipStreamQuery real, const char *function, hipStream_t stream) {
  hipError_t result = real(stream);
  if (blocked_on != hip_queue_of(hip_stream_meant(function, stream)))
    return result;
  blocked_on = 0;
  for (long nap = 0; result == hipErrorNotReady && thapi_grace_nap(&nap);)
    result = real(stream);
  return result;
}

/* The streams on which a capture began. Each holds one pause of the timer. */
static struct thapi_map captures;

void hip_capture_beginning(void) {
  if (hip_timer)
    thapi_timer_pause(hip_timer);
}

void hip_capture_begun(const char *function, hipStream_t stream, bool ok) {
  uintptr_t queue = hip_queue_of(hip_stream_meant(function, stream));
  thapi_lock();
  bool opened = ok && !thapi_map_get(&captures, queue) && thapi_map_put(&captures, queue, &captures);
  thapi_unlock();
  if (hip_timer && !opened)
    thapi_timer_resume(hip_timer);
}

/* A spoilt capture ends too, though with an error. Other errors leave it open. */
void hip_capture_ended(const char *function, hipStream_t stream, hipError_t result) {
  if (result != hipSuccess && result != hipErrorStreamCaptureInvalidated && result != hipErrorStreamCaptureUnjoined)
    return;
  uintptr_t queue = hip_queue_of(hip_stream_meant(function, stream));
  thapi_lock();
  bool was_open = thapi_map_get(&captures, queue);
  thapi_map_remove(&captures, queue);
  thapi_unlock();
  if (hip_timer && was_open)
    thapi_timer_resume(hip_timer);
}
