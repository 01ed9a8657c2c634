/* Manages checkpoints: copies of an event's timestamps, made by the device. Each is a kernel launch, which a copy
 * engine cannot do, and holds 64 KiB of device memory until its list is reset. */
#include "timing.h"

/* Per list. A regular list pays once for all its executions. */
enum { FEW_LEFT = 128, MOST_ON_IMMEDIATE = 256, MOST_ON_REGULAR = 1024 };

bool l0_is_short_of_checkpoints(const struct l0_list *list) {
  return !l0_computes(list) || list->checkpoints >= FEW_LEFT;
}

void l0_return_checkpoint(struct l0_checkpoint *checkpoint) {
  l0_release(checkpoint->gate);
  l0_release(checkpoint->done);
  free(checkpoint);
}

struct l0_checkpoint *l0_borrow_checkpoint(struct l0_list *list) {
  bool allowed = l0_computes(list) && list->checkpoints < (list->queue ? MOST_ON_IMMEDIATE : MOST_ON_REGULAR);
  struct l0_checkpoint *checkpoint = allowed ? malloc(sizeof *checkpoint) : NULL;
  if (!checkpoint)
    return NULL;
  *checkpoint =
      (struct l0_checkpoint){l0_borrow_event(list->context), l0_borrow_plain_event(list->context), .once = list->queue};
  if (checkpoint->gate && checkpoint->done && l0_give_slot(checkpoint->gate)) {
    *checkpoint->gate->slot = (ze_kernel_timestamp_result_t){0};
    checkpoint->passage.submitted = thapi_now();
    list->checkpoints++;
    return checkpoint;
  }
  l0_return_checkpoint(checkpoint);
  return NULL;
}

/* `done` has no timestamps, and so serves as the gate's marker. */
bool l0_checkpoint_is_done(struct l0_checkpoint *checkpoint) {
  if (REAL(zeEventQueryStatus)(checkpoint->done->handle) != ZE_RESULT_SUCCESS)
    return false;
  ze_kernel_timestamp_result_t result = {0};
  REAL(zeEventQueryKernelTimestamp)(checkpoint->gate->handle, &result);
  checkpoint->passage.ticks = result.global.kernelEnd;
  return true;
}

/* The copy waits only for what the program's next command waits for, and never for the event itself,
 * which may stay unsignalled. The gate holds that command back until the copy is done. In a list that
 * can run again the device resets the gate: a reset by the host could come between signal and wait. */
bool l0_append_checkpoint(struct l0_checkpoint *checkpoint, ze_command_list_handle_t list, ze_event_handle_t event,
                          bool behind_barrier, uint32_t wait_count, ze_event_handle_t *waits) {
  ze_event_handle_t gate = checkpoint->gate->handle;
  if ((behind_barrier && REAL(zeCommandListAppendBarrier)(list, NULL, wait_count, waits)) ||
      (!checkpoint->once && REAL(zeCommandListAppendEventReset)(list, gate)) ||
      REAL(zeCommandListAppendQueryKernelTimestamps)(list, 1, &event, checkpoint->gate->slot, NULL, gate, wait_count,
                                                     waits) ||
      REAL(zeCommandListAppendWaitOnEvents)(list, 1, &gate) ||
      REAL(zeCommandListAppendSignalEvent)(list, checkpoint->done->handle)) {
    free(checkpoint); /* its events may be in the list, and cannot be used again */
    return false;
  }
  return true;
}
