/* Implements the stream timer's operations with CUDA events, without disturbing stream capture. */
#include <pthread.h>

#include "tracer.h"

CUstreamCaptureMode cuda_relax(void) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  REAL(cuThreadExchangeStreamCaptureMode)(&mode);
  return mode;
}

void cuda_restore_mode(CUstreamCaptureMode mode) {
  if (mode != CU_STREAM_CAPTURE_MODE_RELAXED)
    REAL(cuThreadExchangeStreamCaptureMode)(&mode);
}

/* Another thread may begin a capture during a call of the program, and an event on the legacy stream would
 * then invalidate it. So asking and recording are one step. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

bool cuda_hold_events(void) { return CUDA_LOCK(pthread_rwlock_timedwrlock, &gate); }

void cuda_release_events(bool held) {
  if (held)
    pthread_rwlock_unlock(&gate);
}

/* A stream may be capturing into a graphics command list, where no event of ours belongs. */
static int graphics_captures;

void cuda_count_graphics_captures(int change) { __atomic_fetch_add(&graphics_captures, change, __ATOMIC_RELAXED); }

struct event {
  CUevent handle;
  struct cuda_context context;
};

static enum cuda_visit enter(const struct event *event) {
  return cuda_is_alive(&event->context) ? cuda_enter(event->context.handle) : CUDA_NOT_ENTERED;
}

/* Any thread harvests, whatever its current context, and a stream need not belong to that one. */
#define IN_CONTEXT(event, call)                                         \
  ({                                                                    \
    enum cuda_visit visit = enter(event);                               \
    CUresult answer = visit ? (call) : CUDA_ERROR_CONTEXT_IS_DESTROYED; \
    cuda_leave(visit);                                                  \
    answer;                                                             \
  })

static void *create_event(int slot) {
  struct event *event = malloc(sizeof *event);
  if (!event)
    return NULL;
  event->context = cuda_context_in(slot);
  if (event->context.handle && IN_CONTEXT(event, REAL(cuEventCreate)(&event->handle, CU_EVENT_DEFAULT)) == CUDA_SUCCESS)
    return event;
  free(event);
  return NULL;
}

static bool record_event(void *opaque, void *stream) {
  struct event *event = opaque;
  if (__atomic_load_n(&graphics_captures, __ATOMIC_RELAXED) > 0 || !CUDA_LOCK(pthread_rwlock_timedrdlock, &gate))
    return false;
  CUstreamCaptureStatus capture;
  bool recorded = REAL(cuStreamIsCapturing)(stream, &capture) == CUDA_SUCCESS &&
                  capture == CU_STREAM_CAPTURE_STATUS_NONE &&
                  IN_CONTEXT(event, REAL(cuEventRecord)(event->handle, stream)) == CUDA_SUCCESS;
  pthread_rwlock_unlock(&gate);
  return recorded;
}

static enum thapi_progress query_event(void *opaque) {
  struct event *event = opaque;
  switch (IN_CONTEXT(event, REAL(cuEventQuery)(event->handle))) {
  case CUDA_SUCCESS: return THAPI_EVENT_FINISHED;
  case CUDA_ERROR_NOT_READY: return THAPI_EVENT_RUNNING;
  case CUDA_ERROR_NOT_INITIALIZED:
  case CUDA_ERROR_DEINITIALIZED:
  case CUDA_ERROR_INVALID_CONTEXT:
  case CUDA_ERROR_INVALID_HANDLE:
  case CUDA_ERROR_CONTEXT_IS_DESTROYED: return THAPI_EVENT_LOST;
  default: return THAPI_EVENT_FAILED;
  }
}

static bool elapsed(void *first, void *second, float *milliseconds) {
  struct event *from = first, *to = second;
  return IN_CONTEXT(from, REAL(cuEventElapsedTime)(milliseconds, from->handle, to->handle)) == CUDA_SUCCESS;
}

static void destroy_event(void *opaque) {
  struct event *event = opaque;
  IN_CONTEXT(event, REAL(cuEventDestroy_v2)(event->handle));
  free(event);
}

static enum thapi_stream_kind kind_of(void *stream) {
  unsigned flags = 0;
  if (stream == CU_STREAM_LEGACY)
    return THAPI_LEGACY_STREAM;
  bool known = stream != CU_STREAM_PER_THREAD && REAL(cuStreamGetFlags)(stream, &flags) == CUDA_SUCCESS;
  return known && flags & CU_STREAM_NON_BLOCKING ? THAPI_NON_BLOCKING_STREAM : THAPI_BLOCKING_STREAM;
}

struct thapi_stream_timer *cuda_timer;

__attribute__((constructor)) static void make_timer(void) {
  static const struct thapi_event_functions events = {create_event, record_event,  query_event,
                                                      elapsed,      destroy_event, kind_of};
  cuda_timer = thapi_timer_new(&events);
}

void cuda_harvest(enum thapi_harvest occasion) {
  if (!cuda_timer || !thapi_timer_has_pending(cuda_timer))
    return;
  CUstreamCaptureMode mode = cuda_relax();
  bool held = occasion == THAPI_LAST_CHANCE && cuda_hold_endings();
  thapi_timer_harvest(cuda_timer, occasion);
  cuda_release_endings(held);
  cuda_restore_mode(mode);
}

/* Finding a function takes the dynamic linker's lock, so none is first found under a lock of ours. */
void cuda_prepare_to_harvest(void) {
  static bool prepared;
  if (__atomic_load_n(&prepared, __ATOMIC_ACQUIRE))
    return;
  (void)REAL(cuCtxPushCurrent_v2), (void)REAL(cuCtxPopCurrent_v2), (void)REAL(cuEventRecord);
  (void)REAL(cuEventQuery), (void)REAL(cuEventElapsedTime), (void)REAL(cuEventDestroy_v2);
  thapi_timer_at_exit(cuda_timer, THIS_API_BIT, cuda_harvest);
  __atomic_store_n(&prepared, true, __ATOMIC_RELEASE);
}
