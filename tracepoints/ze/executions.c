/* Tells runs.c what the device is about to execute, for one step of a list or for whole lists. */
#include "timing.h"

static struct l0_event *readable_event(ze_event_handle_t handle) {
  struct l0_event *event = l0_event_of(handle);
  return event && event->readable ? event : NULL;
}

/* A list's steps take consecutive ids, and only its own are known to be in order. */
static uint64_t first_id_followed(const struct l0_list *list, const struct l0_step *step, uint64_t id) {
  if (!l0_is_serial(list))
    return id;
  return list->queue ? 0 : id - (step - list->steps) * THAPI_ID_STEP;
}

void l0_expect_step(const struct l0_list *list, const struct l0_step *step, struct l0_mark mark, uint64_t signal_id) {
  struct l0_event *event = readable_event(step->event);
  struct l0_run run = {mark,
                       step->is_command && list->fixed ? list->device : NULL,
                       .counted = l0_converts_events(list),
                       .marked = step->marked,
                       .bare = step->bare,
                       .follows = first_id_followed(list, step, mark.id)};
  if (step->bare)
    l0_note_cause(thapi_now(), mark.id);
  if (event && step->checkpoint)
    l0_expect_checkpoint(event, step->checkpoint, mark.queue, list->device);
  if (step->own)
    l0_expect_run(step->own, run);
  if (event && step->resets)
    l0_expect_wipe(event);
  else if (event && step->forwarded)
    l0_expect_run(event, (struct l0_run){{mark.queue, signal_id}, .counted = run.counted, .bare = true});
  else if (event)
    l0_expect_run(event, run);
  if (step->is_command && !(run.device && (step->own || (event && !step->forwarded))))
    l0_write_no_timing(mark, thapi_now());
}

void l0_conclude_step(const struct l0_list *list, const struct l0_step *step, struct l0_mark mark, uint64_t signal_id,
                      bool ok) {
  if (!ok) {
    struct l0_event *event = readable_event(step->event);
    if (event)
      l0_cancel_run(event, step->forwarded ? signal_id : mark.id);
    if (step->own)
      l0_cancel_run(step->own, mark.id);
    return;
  }
  if (!step->is_command)
    return;
  struct thapi_command command = step->command;
  command.backend = THAPI_ZE;
  if (list && list->device) {
    command.device = list->device->id;
    command.subdevice = list->device->subdevice;
  }
  if (mark.queue) {
    command.queue = (uintptr_t)mark.queue->handle;
    command.has_engine = true;
    command.engine[0] = mark.queue->ordinal;
    command.engine[1] = mark.queue->index;
  }
  thapi_command_issued(&command, mark.id);
}

/* ---- Executions of regular lists. Their steps take consecutive ids, so that both passes agree on them. */

static const struct l0_list *nth_list(const struct l0_execution *execution, uint32_t position) {
  static const struct l0_list empty;
  const struct l0_list *list = l0_list_of(execution->lists[position]);
  return list ? list : &empty;
}

struct l0_execution l0_execution_begin(const void *queue, const ze_command_list_handle_t *handles, uint32_t count) {
  l0_lock();
  struct l0_execution execution = {l0_queue_of(queue), handles, .list_count = handles ? count : 0};
  if (execution.queue) {
    execution.follows = execution.queue->submitted;
    execution.overlaps = execution.queue->submitters++;
  }
  if (thapi_is_timing()) {
    l0_collect(1);
    size_t steps = 0;
    for (uint32_t i = 0; i < execution.list_count; i++)
      steps += nth_list(&execution, i)->step_count;
    execution.first_id = thapi_new_command_ids(steps);
  }
  uint64_t id = execution.first_id;
  for (uint32_t i = 0; id && i < execution.list_count; i++) {
    const struct l0_list *list = nth_list(&execution, i);
    if (execution.queue)
      execution.queue->waits |= list->waits;
    for (size_t s = 0; s < list->step_count; s++, id += THAPI_ID_STEP)
      l0_expect_step(list, &list->steps[s], (struct l0_mark){execution.queue, id}, id);
  }
  l0_unlock();
  return execution;
}

/* A graph runs the list, with our events in it, whenever it likes. */
static void leave_to_graph(struct l0_list *list) {
  list->fixed = false;
  for (size_t s = 0; s < list->step_count; s++) {
    struct l0_event *event = l0_event_of(list->steps[s].event);
    if (event)
      l0_stop_following(event);
  }
}

struct l0_execution l0_nested_execution_begin(ze_command_list_handle_t immediate,
                                              const ze_command_list_handle_t *handles, uint32_t count,
                                              uint32_t wait_count, const ze_event_handle_t *waits) {
  l0_lock();
  bool captured = l0_is_captured(immediate, wait_count, waits);
  for (uint32_t i = 0; captured && handles && i < count; i++)
    if (l0_list_of(handles[i]))
      leave_to_graph(l0_list_of(handles[i]));
  l0_unlock();
  return captured ? (struct l0_execution){0} : l0_execution_begin(immediate, handles, count);
}

/* Threads that share a queue reach it in any order, so a mark leaves out whatever may still be on its way. */
static void leave_queue(const struct l0_execution *execution, uint64_t last_id, ze_fence_handle_t fence) {
  struct l0_queue *queue = execution->queue;
  struct l0_mark own = {queue, last_id && !execution->overlaps ? last_id : execution->follows};
  if (fence)
    l0_fence_submitted(fence, own);
  if (queue->highest < last_id)
    queue->highest = last_id;
  l0_submitted(--queue->submitters ? own : (struct l0_mark){queue, queue->highest});
}

void l0_execution_end(const struct l0_execution *execution, ze_fence_handle_t fence, bool ok) {
  l0_lock();
  uint64_t id = execution->first_id;
  for (uint32_t i = 0; i < execution->list_count; i++) {
    const struct l0_list *list = nth_list(execution, i);
    for (size_t s = 0; s < list->step_count; s++, id += id ? THAPI_ID_STEP : 0)
      l0_conclude_step(list, &list->steps[s], (struct l0_mark){execution->queue, id}, id, ok);
  }
  if (execution->queue)
    leave_queue(execution, ok && id > execution->first_id ? id - THAPI_ID_STEP : 0, ok ? fence : NULL);
  l0_collect(1);
  l0_unlock();
}
