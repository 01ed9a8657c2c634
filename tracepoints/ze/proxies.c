/* Gives the program the timestamps of its command when that command signalled an event of ours. Only a counter-based
 * event can have a proxy: a query of one is bound to the signal that is the latest when it is appended, whereas a query
 * of an ordinary event finds whichever is the latest when it runs. */
#include "timing.h"

struct l0_event *l0_replace_proxy(struct l0_event *event, struct l0_event *own) {
  struct l0_event *former = event->proxy;
  event->proxy = l0_hold(own);
  return former;
}

struct l0_event *l0_open_proxy(ze_event_handle_t handle) {
  l0_lock();
  const struct l0_event *event = l0_event_of(handle);
  struct l0_event *proxy = event ? l0_hold(event->proxy) : NULL;
  l0_unlock();
  return proxy;
}

ze_event_handle_t l0_handle_of(const struct l0_event *proxy) { return proxy->handle; }

void l0_close_proxy(struct l0_event *proxy) {
  if (!proxy)
    return;
  l0_lock();
  l0_release(proxy);
  l0_unlock();
}

/* `list` is NULL if the query goes where we do not follow it. The proxy is then never used again. */
static struct l0_event *proxy_to_query(struct l0_event *event, struct l0_list *list) {
  if (event->proxy && list && list->queue)
    l0_lend(event->proxy, list->queue);
  else if (l0_hold(event->proxy) && list && list->fixed)
    l0_keep_step(list, &(struct l0_step){.reads = event->proxy});
  return event->proxy;
}

void *l0_redirect_query(ze_command_list_handle_t handle, uint32_t count, ze_event_handle_t **events,
                        uint32_t *wait_count, ze_event_handle_t **waits) {
  bool valid = count && *events && (*waits || !*wait_count);
  ze_event_handle_t *queried = valid ? calloc(2 * (size_t)count + *wait_count, sizeof *queried) : NULL;
  if (!queried)
    return NULL;
  ze_event_handle_t *awaited = queried + count;
  for (uint32_t i = 0; i < *wait_count; i++)
    awaited[i] = (*waits)[i];

  l0_lock();
  struct l0_list *list = l0_is_captured(handle, *wait_count, *waits) ? NULL : l0_list_of(handle);
  for (uint32_t i = 0; i < count; i++) {
    struct l0_event *event = l0_event_of((*events)[i]);
    const struct l0_event *proxy = event ? proxy_to_query(event, list) : NULL;
    queried[i] = proxy ? proxy->handle : (*events)[i];
    /* The driver waits for each counter-based event that it queries. */
    if (proxy) {
      awaited[(*wait_count)++] = event->handle;
      *waits = awaited;
    }
  }
  l0_unlock();
  return *events = queried;
}
