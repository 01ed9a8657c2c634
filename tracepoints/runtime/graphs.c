/* Keeps the copies and fills of each executable graph, and writes them at each launch. graphs.h has the interface. */
#include "graphs.h"

#include "activity.h"

struct executable {
  struct thapi_graph graph;
  struct thapi_map first_within; /* by node; the other transfers at or inside it follow that one */
};

/* Under the lock. A program may not use one executable graph on two threads at once, so its entry needs none. */
static struct thapi_map executables;

static struct executable *find(const void *handle) {
  thapi_lock();
  struct executable *executable = thapi_map_get(&executables, (uintptr_t)handle);
  thapi_unlock();
  return executable;
}

void thapi_graph_add(struct thapi_graph *graph, const void *node, const void *top,
                     const struct thapi_command *description) {
  bool is_full = !(graph->count & (graph->count - 1));
  void *transfers =
      is_full ? reallocarray(graph->transfers, 2 * graph->count + 1, sizeof *graph->transfers) : graph->transfers;
  graph->has_device_work = true;
  graph->partial |= !transfers;
  if (transfers)
    (graph->transfers = transfers)[graph->count++] = (struct thapi_graph_transfer){node, top, *description, false};
}

static void free_executable(struct executable *executable) {
  for (size_t i = 0; i < executable->graph.count; i++) {
    thapi_map_remove(&executable->first_within, (uintptr_t)executable->graph.transfers[i].node);
    thapi_map_remove(&executable->first_within, (uintptr_t)executable->graph.transfers[i].top);
  }
  free(executable->graph.transfers);
  free(executable);
}

void thapi_graph_destroyed(const void *handle) {
  thapi_lock();
  struct executable *executable = thapi_map_get(&executables, (uintptr_t)handle);
  thapi_map_remove(&executables, (uintptr_t)handle);
  thapi_unlock();
  if (executable)
    free_executable(executable);
}

void thapi_graph_instantiated(const void *handle, struct thapi_graph walk) {
  thapi_graph_destroyed(handle);
  struct executable *executable = malloc(sizeof *executable);
  if (!executable) {
    free(walk.transfers);
    return;
  }
  *executable = (struct executable){.graph = walk};
  for (size_t i = walk.count; i--;) {
    struct thapi_graph_transfer *each = &walk.transfers[i];
    executable->graph.partial |= !thapi_map_put(&executable->first_within, (uintptr_t)each->node, each) ||
                                 !thapi_map_put(&executable->first_within, (uintptr_t)each->top, each);
  }
  thapi_lock();
  bool kept = thapi_map_put(&executables, (uintptr_t)handle, executable);
  thapi_unlock();
  if (!kept)
    free_executable(executable);
}

void thapi_graph_updated(const void *handle, const void *node, struct thapi_graph walk) {
  struct executable *executable = find(handle);
  if (executable) {
    struct thapi_graph *graph = &executable->graph;
    struct thapi_graph_transfer *first =
        node ? thapi_map_get(&executable->first_within, (uintptr_t)node) : graph->transfers;
    size_t room = first ? graph->count - (first - graph->transfers) : 0, count = 0;
    for (; count < room && (!node || first[count].node == node || first[count].top == node); count++)
      if (count < walk.count)
        first[count].description = walk.transfers[count].description;
    graph->partial |= walk.partial || count != walk.count;
  }
  free(walk.transfers);
}

void thapi_graph_enable(const void *handle, const void *node, bool enabled) {
  struct executable *executable = find(handle);
  struct thapi_graph_transfer *transfer = executable ? thapi_map_get(&executable->first_within, (uintptr_t)node) : NULL;
  if (transfer)
    transfer->disabled = !enabled;
  if (executable && !enabled)
    executable->graph.has_device_work = false; /* that may have been its only node */
}

static void write_transfer(struct thapi_command transfer, const struct thapi_command *launch) {
  transfer.backend = launch->backend, transfer.queue = launch->queue;
  transfer.device = launch->device, transfer.subdevice = launch->subdevice;
  thapi_command_issued(&transfer, 0);
}

unsigned thapi_graph_launched(const void *handle, const struct thapi_command *launch, bool has_activity) {
  const struct executable *executable = find(handle);
  const struct thapi_graph *graph = executable ? &executable->graph : NULL;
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
