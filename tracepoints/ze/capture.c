/* Tracks which lists are capturing into a graph. Their appends do not run, and must get no events of ours. */
#include <dlfcn.h>

#include "timing.h"

enum { LOADERS_LIST_TYPE = 4, EXPERIMENTAL_TRUE = 0x7fff0000 };

static bool has_captured;
static l0_capture_query experimental_query;
static ze_result_t (*translate_handle)(int type, void *handle, void **drivers_handle);
static struct thapi_map by_drivers_handle; /* the queues of immediate lists */

/* Some loaders wrap the driver's handles. */
static ze_command_list_handle_t drivers_handle(const void *handle) {
  void *found = NULL;
  bool translated = translate_handle && !translate_handle(LOADERS_LIST_TYPE, (void *)handle, &found) && found;
  return translated ? found : (void *)handle;
}

void l0_note_drivers_handle(struct l0_queue *queue) {
  if (translate_handle && l0_list_of((void *)queue->handle))
    thapi_map_put(&by_drivers_handle, (uintptr_t)drivers_handle(queue->handle), queue);
}

static struct l0_list *list_by_drivers_handle(ze_command_list_handle_t handle) {
  const struct l0_queue *queue = thapi_map_get(&by_drivers_handle, (uintptr_t)handle);
  struct l0_list *list = queue ? l0_list_of((void *)queue->handle) : NULL;
  return list && drivers_handle(queue->handle) == handle ? list : NULL;
}

void l0_function_found(real_zeDriverGetExtensionFunctionAddress look_up, ze_driver_handle_t driver, const char *name) {
  static const char begin[] = "zeCommandListBegin";
  void *query = NULL;
  if (strncmp(name, begin, sizeof begin - 1) || look_up(driver, "zeCommandListIsGraphCaptureEnabledExp", &query))
    return;
  void *translate =
      this_implementation->library ? dlsym(this_implementation->library, "zelLoaderTranslateHandle") : NULL;
  if (!translate)
    dlerror();
  l0_lock();
  experimental_query = query;
  bool is_new = translate != (void *)translate_handle;
  translate_handle = translate;
  for (struct l0_queue *queue = is_new ? l0_queues : NULL; queue; queue = queue->next)
    l0_note_drivers_handle(queue);
  l0_unlock();
}

static void ask_from_now_on(struct l0_list *list, l0_capture_query query) {
  list->capture.query = query;
  const void *handle = list->queue->handle;
  list->capture.handle = query == experimental_query ? drivers_handle(handle) : (void *)handle;
}

void l0_capture_began(ze_command_list_handle_t handle, bool experimental) {
  l0_capture_query stable_query = REAL(zeCommandListIsGraphCaptureEnabledExt);
  l0_lock();
  has_captured = true;
  struct l0_list *list = l0_list_of(handle);
  list = list ? list : list_by_drivers_handle(handle);
  if (list && list->queue)
    ask_from_now_on(list, experimental && experimental_query ? experimental_query : stable_query);
  l0_unlock();
}

/* The driver knows best: a capture can be paused, and ends for all its lists at once. */
static bool is_capturing(const struct l0_list *list) {
  ze_result_t answer = list && list->capture.query ? list->capture.query(list->capture.handle) : ZE_RESULT_SUCCESS;
  return answer == ZE_RESULT_QUERY_TRUE || answer == EXPERIMENTAL_TRUE;
}

bool l0_is_captured(ze_command_list_handle_t handle, uint32_t wait_count, const ze_event_handle_t *waits) {
  struct l0_list *list = has_captured ? l0_list_of(handle) : NULL;
  if (!list || !list->queue || list->queue->synchronous)
    return false;
  if (is_capturing(list))
    return true;
  /* A list joins a capture with its first wait for an event that was signalled there. */
  for (uint32_t i = 0; waits && i < wait_count; i++) {
    const struct l0_event *event = l0_event_of(waits[i]);
    const struct l0_list *source = event && event->captured_on ? l0_list_of(event->captured_on) : NULL;
    if (is_capturing(source)) {
      ask_from_now_on(list, source->capture.query);
      return true;
    }
  }
  return false;
}
