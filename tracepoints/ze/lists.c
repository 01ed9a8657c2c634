/* Command lists: choosing each command's event, and telling runs.c what the device is about to do.
 * A program may not use one list from two threads at once. */
#include "timing.h"

struct l0_list {
  ze_context_handle_t context;
  struct l0_device *device;
  struct l0_queue *queue; /* if it is immediate */
  bool in_order;
  bool fixed; /* it cannot be cloned or changed, which would carry our events off */
  struct l0_step *steps;
  size_t step_count, capacity;
};

static struct thapi_map lists;
static bool has_captured;

static struct l0_list *list_of(ze_command_list_handle_t handle) { return thapi_map_get(&lists, (uintptr_t)handle); }

static struct l0_event *readable_event(ze_event_handle_t handle) {
  struct l0_event *event = l0_event_of(handle);
  return event && event->readable ? event : NULL;
}

/* ---- Life of a list */

static struct l0_list *add_list(ze_command_list_handle_t handle, struct l0_list value) {
  struct l0_list *list = malloc(sizeof *list);
  if (list) {
    *list = value;
    thapi_map_put(&lists, (uintptr_t)handle, list);
  }
  return list;
}

void l0_list_created(ze_command_list_handle_t handle, ze_context_handle_t context, ze_device_handle_t device,
                     const ze_command_list_desc_t *desc) {
  bool fixed = !(desc->flags & ZE_COMMAND_LIST_FLAG_EXP_CLONEABLE);
  /* Every extension struct starts as this one does. */
  for (const ze_command_list_desc_t *extension = desc->pNext; extension; extension = extension->pNext)
    fixed &= extension->stype != ZE_STRUCTURE_TYPE_MUTABLE_COMMAND_LIST_EXP_DESC;
  bool in_order = desc->flags & ZE_COMMAND_LIST_FLAG_IN_ORDER;
  l0_prepare();
  l0_lock();
  add_list(handle, (struct l0_list){context, l0_device_of(device), .in_order = in_order, .fixed = fixed});
  l0_unlock();
}

void l0_immediate_list_created(ze_command_list_handle_t handle, ze_context_handle_t context,
                               ze_device_handle_t device, const ze_command_queue_desc_t *desc) {
  bool in_order = desc->flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER || desc->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
  l0_prepare();
  l0_queue_created(handle, desc);
  l0_lock();
  add_list(handle, (struct l0_list){context, l0_device_of(device), l0_queue_of(handle), in_order, .fixed = true});
  l0_unlock();
}

static void keep_step(struct l0_list *list, const struct l0_step *step) {
  if (list->step_count == list->capacity) {
    struct l0_step *steps = realloc(list->steps, (2 * list->capacity + 4) * sizeof *steps);
    if (!steps) {
      thapi_warn("the tracer ran out of memory, and some Level Zero commands are missing");
      return;
    }
    list->steps = steps;
    list->capacity = 2 * list->capacity + 4;
  }
  list->steps[list->step_count++] = *step;
}

void l0_list_cloned(ze_command_list_handle_t handle, ze_command_list_handle_t clone_handle) {
  l0_lock();
  const struct l0_list *list = list_of(handle);
  struct l0_list *clone = list ? add_list(clone_handle, (struct l0_list){list->context, .device = list->device}) : NULL;
  for (size_t i = 0; clone && !list->fixed && i < list->step_count; i++)
    keep_step(clone, &list->steps[i]);
  l0_unlock();
}

/* The device is done with the list. */
static void drop_steps(struct l0_list *list) {
  for (struct l0_step *step = list->steps; step < list->steps + list->step_count; step++) {
    if (step->own) {
      l0_abandon(step->own);
      l0_return_event(step->own);
    }
    if (!step->checkpoint)
      continue;
    struct l0_event *event = step->checkpoint->pending ? l0_event_of(step->event) : NULL;
    if (event)
      l0_harvest(event);
    if (event && step->checkpoint->pending) { /* so it never ran */
      l0_abandon(event);
      l0_confuse(event);
    }
    l0_return_checkpoint(step->checkpoint);
  }
  list->step_count = 0;
}

void l0_list_emptied(ze_command_list_handle_t handle) {
  l0_lock();
  struct l0_list *list = list_of(handle);
  if (list)
    drop_steps(list);
  l0_unlock();
}

ze_result_t l0_destroy_list(real_zeCommandListDestroy real, ze_command_list_handle_t handle) {
  struct l0_mark mark = l0_mark_of_queue(handle);
  l0_lock();
  struct l0_list *list = list_of(handle);
  thapi_map_remove(&lists, (uintptr_t)handle); /* afterwards, another thread may be given this address */
  l0_unlock();

  ze_result_t result = real(handle);
  if (!list)
    return result;
  if (result == ZE_RESULT_SUCCESS && list->queue)
    l0_reached(mark);
  l0_lock();
  if (result == ZE_RESULT_SUCCESS) {
    drop_steps(list);
    free(list->steps);
    free(list);
  } else {
    thapi_map_put(&lists, (uintptr_t)handle, list);
  }
  l0_unlock();
  return result;
}

/* ---- One step reaches the device. It is expected ahead of the driver's call, since another thread may
 * see the event signalled and reset it before that call returns. */

static void expect(const struct l0_list *list, const struct l0_step *step, struct l0_mark mark) {
  struct l0_event *event = readable_event(step->event);
  struct l0_device *timed_on = step->is_command && list->fixed ? list->device : NULL;
  if (event && step->checkpoint)
    l0_expect_checkpoint(event, step->checkpoint, mark.queue, list->device);
  if (step->own)
    l0_expect_run(step->own, mark, timed_on);
  if (event && step->resets)
    l0_expect_reset(event);
  else if (event)
    l0_expect_run(event, mark, step->own ? NULL : timed_on);
  if (step->is_command && !(timed_on && (step->own || event)))
    thapi_command_ended(mark.id, THAPI_NOT_TIMED);
}

static void conclude(const struct l0_list *list, const struct l0_step *step, struct l0_mark mark, bool ok) {
  if (!ok) {
    struct l0_event *event = readable_event(step->event);
    if (event)
      l0_cancel_run(event, mark.id);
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

/* ---- Appends */

void l0_capture_begins(void) { __atomic_store_n(&has_captured, true, __ATOMIC_RELAXED); }

static bool is_capturing(ze_command_list_handle_t handle) {
  return __atomic_load_n(&has_captured, __ATOMIC_RELAXED) &&
         REAL(zeCommandListIsGraphCaptureEnabledExt)(handle) == ZE_RESULT_QUERY_TRUE;
}

/* A reset may follow a command that is not appended yet. A regular list runs later, so there any earlier
 * use of the event may turn out to be exposed. */
static bool needs_checkpoint(const struct l0_list *list, const struct l0_step *step, struct l0_event *event) {
  return step->resets || (list->queue ? l0_is_exposed(event) : event->appended);
}

static void choose_events(const struct l0_list *list, struct l0_step *step) {
  struct l0_event *event = l0_event_of(step->event);
  bool replaceable = !step->event || (list->in_order && event && !event->program_reads);
  if (step->is_command && replaceable)
    step->own = l0_borrow_event(list->context, list->queue);
  if (!event || !event->readable)
    return;
  if (needs_checkpoint(list, step, event))
    step->checkpoint = l0_borrow_checkpoint(list->context, list->queue);
  /* On an immediate list it runs at once, and may copy older timestamps than we read from a pending run. */
  if (step->checkpoint)
    step->checkpoint->open_ended = step->resets && !(list->queue && l0_is_exposed(event));
  event->appended = !step->resets;
}

ze_event_handle_t l0_append_begin(struct l0_append *append, ze_command_list_handle_t handle,
                                  ze_event_handle_t event, uint32_t wait_count, ze_event_handle_t *waits) {
  struct l0_step *step = &append->step;
  append->handle = handle;
  step->event = event;
  if ((append->captured = is_capturing(handle))) {
    l0_event_escapes(event);
    return event;
  }
  bool timing = thapi_is_timing();
  l0_lock();
  struct l0_list *list = append->list = list_of(handle);
  if (timing && list && list->fixed)
    choose_events(list, step);
  if (step->checkpoint) {
    l0_unlock();
    /* A barrier waits for more than its events, so the checkpoint ahead of it must too. */
    bool behind_barrier = step->command.kind == THAPI_BARRIER && !list->in_order;
    if (!l0_append_checkpoint(step->checkpoint, handle, event, behind_barrier, wait_count, waits))
      step->checkpoint = NULL;
    l0_lock();
  }
  if (timing && (!list || list->queue))
    append->id = thapi_new_command_id();
  if (timing && list && list->queue)
    expect(list, step, (struct l0_mark){list->queue, append->id});
  ze_event_handle_t chosen = step->own ? step->own->handle : event;
  l0_unlock();
  return chosen;
}

ze_result_t l0_append_end(struct l0_append *append, ze_result_t result) {
  struct l0_step *step = &append->step;
  struct l0_list *list = append->list;
  bool ok = result == ZE_RESULT_SUCCESS;
  if (append->captured)
    return result;
  if (ok && step->own && step->event)
    result = REAL(zeCommandListAppendSignalEvent)(append->handle, step->event);

  l0_lock();
  if (!list || list->queue) {
    conclude(list, step, (struct l0_mark){list ? list->queue : NULL, append->id}, ok);
    if (ok && list)
      l0_submitted((struct l0_mark){list->queue, append->id});
    l0_collect(1);
  } else if (ok) {
    keep_step(list, step);
  } else {
    if (step->own)
      l0_return_event(step->own);
    /* The checkpoint is in the list all the same. Taking it for a reset that follows loses nothing. */
    if (step->checkpoint)
      keep_step(list, &(struct l0_step){.resets = true, .event = step->event, .checkpoint = step->checkpoint});
  }
  l0_unlock();
  return result;
}

/* ---- Executions. Their steps take consecutive ids, so that both passes agree on them. */

static const struct l0_list *nth_list(const struct l0_execution *execution, uint32_t position) {
  static const struct l0_list empty;
  const struct l0_list *list = list_of(execution->lists[position]);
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
    uint64_t id = execution.first_id = thapi_new_command_ids(steps);
    for (uint32_t i = 0; i < execution.list_count; i++) {
      const struct l0_list *list = nth_list(&execution, i);
      for (size_t s = 0; s < list->step_count; s++, id += THAPI_ID_STEP)
        expect(list, &list->steps[s], (struct l0_mark){execution.queue, id});
    }
  }
  l0_unlock();
  return execution;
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
      conclude(list, &list->steps[s], (struct l0_mark){execution->queue, id}, ok);
  }
  if (execution->queue)
    leave_queue(execution, ok && id > execution->first_id ? id - THAPI_ID_STEP : 0, ok ? fence : NULL);
  l0_collect(1);
  l0_unlock();
}
