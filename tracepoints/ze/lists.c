/* Tracks command lists from creation to destruction. A program may not use one list from two threads at once. */
#include "timing.h"

static struct thapi_map lists;

struct l0_list *l0_list_of(ze_command_list_handle_t handle) { return thapi_map_get(&lists, (uintptr_t)handle); }

static struct l0_list *add_list(ze_command_list_handle_t handle, struct l0_list value) {
  struct l0_list *list = malloc(sizeof *list);
  if (list) {
    *list = value;
    thapi_map_put(&lists, (uintptr_t)handle, list);
  }
  l0_note_order(value.context, l0_is_serial(&value) ? L0_IN_ORDER : L0_OVERLAPPING);
  return list;
}

void l0_list_created(ze_command_list_handle_t handle, ze_context_handle_t context, ze_device_handle_t device,
                     const ze_command_list_desc_t *desc) {
  bool fixed = !(desc->flags & ZE_COMMAND_LIST_FLAG_EXP_CLONEABLE) &&
               !l0_extension(desc->pNext, ZE_STRUCTURE_TYPE_MUTABLE_COMMAND_LIST_EXP_DESC);
  l0_prepare();
  l0_lock();
  add_list(handle, (struct l0_list){context, l0_device_of(device), .ordinal = desc->commandQueueGroupOrdinal,
                                    .in_order = desc->flags & ZE_COMMAND_LIST_FLAG_IN_ORDER, .fixed = fixed});
  l0_unlock();
}

void l0_immediate_list_created(ze_command_list_handle_t handle, ze_context_handle_t context, ze_device_handle_t device,
                               const ze_command_queue_desc_t *desc) {
  l0_prepare();
  l0_lock();
  struct l0_queue *queue = l0_describe_queue(handle, desc);
  bool in_order = desc->flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER;
  if (queue) {
    add_list(handle, (struct l0_list){context, l0_device_of(device), queue, desc->ordinal, in_order, .fixed = true});
    l0_note_drivers_handle(queue);
  }
  l0_unlock();
}

void l0_keep_step(struct l0_list *list, const struct l0_step *step) {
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
  const struct l0_list *list = l0_list_of(handle);
  struct l0_list *clone = list ? add_list(clone_handle, (struct l0_list){list->context, .device = list->device}) : NULL;
  for (size_t i = 0; clone && !list->fixed && i < list->step_count; i++)
    l0_keep_step(clone, &list->steps[i]);
  l0_unlock();
}

/* The device is done with the list. */
static void drop_steps(struct l0_list *list) {
  for (struct l0_step *step = list->steps; step < list->steps + list->step_count; step++) {
    if (step->own) {
      l0_abandon(step->own);
      l0_release(step->own);
    }
    l0_release(step->reads);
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
  list->step_count = list->checkpoints = list->waits = 0;
}

void l0_list_emptied(ze_command_list_handle_t handle) {
  l0_lock();
  struct l0_list *list = l0_list_of(handle);
  if (list)
    drop_steps(list);
  l0_unlock();
}

ze_result_t l0_destroy_list(real_zeCommandListDestroy real, ze_command_list_handle_t handle) {
  struct l0_mark mark = l0_mark_of_queue(handle);
  l0_lock();
  struct l0_list *list = l0_list_of(handle);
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
