#include "graphs.h"

#include "activity.h"

/* Under the lock. A program may not use one executable graph on two threads at once, so its entry needs none. */
static struct thapi_map executables;

static struct thapi_graph *graph_of(const void *executable) {
  thapi_lock();
  struct thapi_graph *graph = thapi_map_get(&executables, (uintptr_t)executable);
  thapi_unlock();
  return graph;
}

void thapi_graph_add(struct thapi_graph *graph, const void *node, const void *top,
                     const struct thapi_command *description) {
  bool is_full = !(graph->count & (graph->count - 1));
  void *transfers = is_full ? reallocarray(graph->transfers, 2 * graph->count + 1, sizeof *graph->transfers)
                            : graph->transfers;
  graph->has_device_work = true;
  graph->partial |= !transfers;
  if (transfers)
    (graph->transfers = transfers)[graph->count++] = (struct thapi_graph_transfer){node, top, *description, false};
}

void thapi_graph_destroyed(const void *executable) {
  thapi_lock();
  struct thapi_graph *graph = thapi_map_get(&executables, (uintptr_t)executable);
  thapi_map_remove(&executables, (uintptr_t)executable);
  thapi_unlock();
  if (graph)
    free(graph->transfers);
  free(graph);
}

void thapi_graph_instantiated(const void *executable, struct thapi_graph walk) {
  thapi_graph_destroyed(executable);
  struct thapi_graph *graph = malloc(sizeof *graph);
  if (graph)
    *graph = walk;
  thapi_lock();
  bool kept = graph && thapi_map_put(&executables, (uintptr_t)executable, graph);
  thapi_unlock();
  if (!kept)
    free(walk.transfers), free(graph);
}

static bool is_within(const struct thapi_graph_transfer *transfer, const void *node) {
  return !node || transfer->node == node || transfer->top == node;
}

void thapi_graph_updated(const void *executable, const void *node, struct thapi_graph walk) {
  struct thapi_graph *graph = graph_of(executable);
  size_t matched = 0;
  for (size_t i = 0; graph && i < graph->count; i++)
    if (is_within(&graph->transfers[i], node) && matched++ < walk.count)
      graph->transfers[i].description = walk.transfers[matched - 1].description;
  if (graph)
    graph->partial |= walk.partial || matched != walk.count;
  free(walk.transfers);
}

void thapi_graph_enable(const void *executable, const void *node, bool enabled) {
  struct thapi_graph *graph = graph_of(executable);
  for (size_t i = 0; graph && i < graph->count; i++)
    if (graph->transfers[i].node == node)
      graph->transfers[i].disabled = !enabled;
  if (graph && !enabled)
    graph->has_device_work = false; /* that may have been its only node */
}

static void write_transfer(struct thapi_command transfer, const struct thapi_command *launch) {
  transfer.backend = launch->backend, transfer.queue = launch->queue;
  transfer.device = launch->device, transfer.subdevice = launch->subdevice;
  thapi_command_issued(&transfer, 0);
}

unsigned thapi_graph_launched(const void *executable, const struct thapi_command *launch, bool has_activity) {
  const struct thapi_graph *graph = graph_of(executable);
  bool partial = !graph || graph->partial;
  if (partial && has_activity)
    return THAPI_PARTS_ARE_TRAFFIC | (graph && graph->has_device_work ? 0 : THAPI_MAY_BE_EMPTY);
  for (size_t i = 0; graph && i < graph->count; i++)
    if (!graph->transfers[i].disabled)
      write_transfer(graph->transfers[i].description, launch);
  if (partial)
    write_transfer((struct thapi_command){.kind = THAPI_COPY, .name_id = launch->name_id, .bytes = THAPI_UNKNOWN_SIZE},
                   launch);
  return graph && graph->has_device_work ? 0 : THAPI_MAY_BE_EMPTY;
}
