/* Issues each command, and has the stream timer time it. */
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

static struct cuda_command begin(const char *function, CUstream stream, CUfunction kernel, bool timed) {
  struct cuda_command command = {.function = function, .stream = stream_meant(function, stream)};
  /* This fails, and harms nothing, for the legacy stream while a capture has a claim on it. */
  CUstreamCaptureStatus capture;
  bool usable = REAL(cuStreamIsCapturing)(command.stream, &capture) == CUDA_SUCCESS;
  command.captured = usable && capture != CU_STREAM_CAPTURE_STATUS_NONE;
  if (command.captured)
    return command;
  CUstreamCaptureMode mode = cuda_relax();
  command.context = cuda_context_of(command.stream);
  if (usable && timed && command.context.slot >= 0 && cuda_timer && thapi_is_timing()) {
    cuda_prepare_to_harvest();
    if (kernel)
      cuda_load_kernel(kernel, command.context.handle);
    command.timing = thapi_timer_start(cuda_timer, command.context.slot, command.stream, queue_of(&command));
  }
  cuda_restore_mode(mode);
  return command;
}

struct cuda_command cuda_begin(const char *function, CUstream stream, CUfunction kernel) {
  return begin(function, stream, kernel, true);
}

struct cuda_command cuda_begin_with_events(const char *function, CUstream stream) {
  return begin(function, stream, NULL, true);
}

struct thapi_timing *cuda_hold_stream(const char *function, CUstream stream) {
  if (!cuda_timer || !thapi_is_timing())
    return NULL;
  struct cuda_command command = begin(function, stream, NULL, false);
  return command.captured ? NULL : thapi_timer_hold(cuda_timer, command.context.slot, command.stream, queue_of(&command));
}

void cuda_release_stream(struct thapi_timing *turn) {
  if (turn)
    thapi_timer_cancel(cuda_timer, turn);
}

struct cuda_command cuda_begin_untimed(const char *function, CUstream stream) {
  return begin(function, stream, NULL, false);
}

/* Memsets and copies within the device return at once, whatever their names. */
static bool may_block(const char *function) {
  return strstr(function, "Memcpy") && !strstr(function, "Async") && !strstr(function, "DtoD");
}

/* The stream of this thread's latest command, if that was a blocking call with an end event of ours. */
static __thread CUstream blocked_on;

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

bool cuda_submitted(struct cuda_command *command, bool ok) {
  if (!ok && command->timing)
    thapi_timer_cancel(cuda_timer, command->timing);
  if (!ok || command->captured)
    return false;
  command->mode = cuda_relax();
  blocked_on = command->timing && may_block(command->function) ? command->stream : NULL;
  if (command->timing)
    thapi_timer_stop(cuda_timer, command->timing, command->id = thapi_new_command_id(), blocked_on);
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
}

void cuda_other(const struct cuda_command *command) {
  if (command->id)
    cuda_issue(command, &(struct thapi_command){.name_id = thapi_name_id(command->function)}, command->id);
}

void cuda_finish(const struct cuda_command *command) {
  if (command->timing)
    thapi_timer_harvest(cuda_timer, THAPI_IN_PASSING);
  cuda_restore_mode(command->mode);
}
