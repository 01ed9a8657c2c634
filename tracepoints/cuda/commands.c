/* Writes an event for each CUDA command, and has CUPTI or the stream timer time it. */
#include "tracer.h"

/* The default stream as our own calls must name it. */
static CUstream stream_meant(const char *function, CUstream stream) {
  if (stream)
    return stream;
  return strstr(function, "_pt") ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

/* Each context has its own default streams. */
static uint64_t queue_of(const struct cuda_command *command) {
  static __thread char own_stream;
  uintptr_t context = (uintptr_t)command->context.handle;
  if (command->stream == CU_STREAM_PER_THREAD)
    return thapi_hash(&context, sizeof context, (uintptr_t)&own_stream) >> 16 | 1;
  return command->stream == CU_STREAM_LEGACY ? context : (uintptr_t)command->stream;
}

enum clock { UNTIMED, BY_EVENTS, BY_EITHER };

static struct cuda_command begin(const char *function, CUstream stream, CUfunction kernel, enum clock clock) {
  struct cuda_command command = {.function = function, .stream = stream_meant(function, stream)};
  /* This fails, and harms nothing, for the legacy stream while a capture has a claim on it. */
  CUstreamCaptureStatus capture;
  bool usable = REAL(cuStreamIsCapturing)(command.stream, &capture) == CUDA_SUCCESS;
  command.captured = usable && capture != CU_STREAM_CAPTURE_STATUS_NONE;
  if (command.captured)
    return command;
  CUstreamCaptureMode mode = cuda_relax();
  command.context = cuda_context_of(command.stream);
  if (clock == BY_EITHER && thapi_is_timing())
    command.open = cuda_open_command(strstr(function, CUDA_GRAPH_LAUNCH) ? CUDA_GRAPH_LAUNCH : function);
  bool may_use_events = clock != UNTIMED && thapi_allows_timer(THAPI_EVENT_TIMER);
  if (!command.open && may_use_events && usable && command.context.slot >= 0 && cuda_timer) {
    cuda_prepare_to_harvest();
    if (kernel)
      cuda_load_kernel(kernel, command.context.handle);
    command.timing = thapi_timer_start(cuda_timer, command.context.slot, command.stream, queue_of(&command));
  }
  cuda_restore_mode(mode);
  return command;
}

struct cuda_command cuda_begin(const char *function, CUstream stream, CUfunction kernel) {
  return begin(function, stream, kernel, BY_EITHER);
}

struct cuda_command cuda_begin_with_events(const char *function, CUstream stream) {
  return begin(function, stream, NULL, BY_EVENTS);
}

struct cuda_command cuda_begin_untimed(const char *function, CUstream stream) {
  return begin(function, stream, NULL, UNTIMED);
}

struct thapi_timing *cuda_hold_stream(const char *function, CUstream stream) {
  if (!cuda_timer || cuda_is_using_cupti() || !thapi_allows_timer(THAPI_EVENT_TIMER))
    return NULL;
  struct cuda_command command = begin(function, stream, NULL, UNTIMED);
  if (command.captured)
    return NULL;
  return thapi_timer_hold(cuda_timer, command.context.slot, command.stream, queue_of(&command));
}

void cuda_release_stream(struct thapi_timing *turn) {
  if (turn)
    thapi_timer_cancel(cuda_timer, turn);
}

static bool is_on_host(enum thapi_memory kind) { return kind == THAPI_MEMORY_PAGEABLE || kind == THAPI_MEMORY_HOST; }

/* By NVIDIA's "API synchronization behavior". A copy from pageable memory to the device returns once it is staged. */
static bool blocks(const char *function, enum thapi_memory from, enum thapi_memory to) {
  if (strstr(function, "Async"))
    return to == THAPI_MEMORY_PAGEABLE || (is_on_host(from) && is_on_host(to));
  return to != THAPI_MEMORY_DEVICE || from == THAPI_MEMORY_HOST || from == THAPI_MEMORY_SHARED;
}

/* The stream of this thread's latest command, if that was a blocking call. */
static __thread CUstream blocked_on;

void cuda_note_transfer(const struct cuda_command *command, enum thapi_memory from, enum thapi_memory to) {
  if ((command->timing || command->open) && blocks(command->function, from, to))
    blocked_on = command->stream;
}

/* The program may count on that stream being idle, while the event is still on its way. */
CUresult cuda_query_stream(real_cuStreamQuery real, const char *function, CUstream stream) {
  bool excusable = blocked_on == stream_meant(function, stream);
  if (excusable)
    blocked_on = NULL;
  CUresult result;
  long nap = 0;
  do
    result = real(stream);
  while (excusable && result == CUDA_ERROR_NOT_READY && thapi_grace_nap(&nap));
  return result;
}

static bool ruins_context(CUresult result) {
  return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT || result == CUDA_ERROR_ASSERT ||
         (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
}

/* The device of this thread's latest command. After a fault the driver no longer says. */
static __thread uint64_t latest_device;

static void note_result(CUresult result) {
  if (ruins_context(result) && cuda_is_using_cupti())
    thapi_activities_failed(cuda_activities, latest_device);
}

void cuda_waited(enum thapi_harvest occasion, CUresult result) {
  note_result(result);
  if (occasion == THAPI_AFTER_WAIT)
    cuda_flush(thapi_activities_after_wait);
  if (occasion == THAPI_AFTER_WAIT || result == CUDA_SUCCESS)
    cuda_harvest(occasion);
}

bool cuda_submitted(struct cuda_command *command, CUresult result) {
  if (result != CUDA_SUCCESS) {
    cuda_release_stream(command->timing);
    if (command->open)
      thapi_activity_cancel(command->open);
    note_result(result);
  }
  if (result != CUDA_SUCCESS || command->captured)
    return false;
  command->mode = cuda_relax();
  latest_device = command->context.device_id;
  blocked_on = NULL;
  bool may_have_blocked = command->timing && strstr(command->function, "Mem"); /* to be sure would delay the event */
  if (command->open)
    command->id = thapi_activity_command_id(command->open);
  else if (command->timing)
    thapi_timer_stop(cuda_timer, command->timing, command->id = thapi_new_command_id(), may_have_blocked);
  else if (thapi_is_timing())
    thapi_command_ended(command->id = thapi_new_command_id(), THAPI_NOT_TIMED);
  return true;
}

void cuda_place(const struct cuda_command *command, struct thapi_command *description) {
  description->backend = THAPI_CUDA;
  description->device = description->subdevice = command->context.device_id;
  description->queue = queue_of(command);
}

void cuda_issue(const struct cuda_command *command, struct thapi_command *description, uint64_t id) {
  cuda_place(command, description);
  thapi_command_issued(description, id);
  if (id && command->open) {
    bool on_host_alone = is_on_host(description->source) && is_on_host(description->destination);
    thapi_activity_issued(command->open, description, command->flags | (on_host_alone ? THAPI_MAY_BE_EMPTY : 0));
  }
}

void cuda_other(const struct cuda_command *command) {
  if (command->id)
    cuda_issue(command, &(struct thapi_command){.name_id = thapi_name_id(command->function)}, command->id);
}

void cuda_finish(const struct cuda_command *command) {
  if (command->timing)
    thapi_timer_harvest(cuda_timer, THAPI_IN_PASSING);
  if (command->open && blocked_on) {
    blocked_on = NULL; /* no event of ours follows it */
    thapi_activities_after_wait(cuda_activities);
  }
  cuda_restore_mode(command->mode);
}
