/* Finds the copies and fills of each executable graph, and follows the changes to them. */
#include "tracer.h"

/* What graphs allocate is not mapped until they run, so the driver cannot say what it is. */
static struct thapi_allocations allocations;

static enum thapi_memory memory_at(struct cuda_end end) {
  enum thapi_memory kind = cuda_memory_at(end);
  return kind == THAPI_MEMORY_PAGEABLE && end.type != CU_MEMORYTYPE_HOST
             ? thapi_memory_at(&allocations, (void *)end.address)
             : kind;
}

static void add_copy(struct thapi_graph *walk, CUgraphNode node, CUgraphNode top, const CUDA_MEMCPY3D *copy) {
  struct thapi_command description = {0};
  thapi_describe_transfer(&description, CUDA_GRAPH_LAUNCH, CUDA_AREA(copy) * copy->Depth,
                          memory_at(CUDA_END(copy->src)), memory_at(CUDA_END(copy->dst)));
  thapi_graph_add(walk, node, top, &description);
}

static void add_fill(struct thapi_graph *walk, CUgraphNode node, CUgraphNode top, CUdeviceptr to, uint64_t bytes) {
  struct thapi_command description = {0};
  thapi_describe_transfer(&description, CUDA_GRAPH_LAUNCH, bytes, THAPI_MEMORY_NONE, memory_at(CUDA_DEVICE(to)));
  thapi_graph_add(walk, node, top, &description);
}

/* clang-format off */
#define FILL_OF(fill) (fill)->dst, (uint64_t)(fill)->elementSize * (fill)->width * (fill)->height
/* clang-format on */

static bool note_allocation(CUgraphNode node) {
  CUDA_MEM_ALLOC_NODE_PARAMS block;
  if (REAL(cuGraphMemAllocNodeGetParams)(node, &block) != CUDA_SUCCESS)
    return false;
  bool on_device = block.poolProps.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  thapi_allocated(&allocations, (void *)block.dptr, block.bytesize,
                  on_device ? THAPI_MEMORY_DEVICE : THAPI_MEMORY_HOST);
  return true;
}

static void add_graph(struct thapi_graph *walk, CUgraph graph, CUgraphNode top);

/* False if what the node moves cannot be known. */
static bool add_node(struct thapi_graph *walk, CUgraphNode node, CUgraphNode top) {
  CUgraphNodeType type;
  CUDA_MEMCPY3D copy;
  CUDA_MEMSET_NODE_PARAMS fill;
  CUgraph child;
  if (REAL(cuGraphNodeGetType)(node, &type) != CUDA_SUCCESS)
    return false;
  switch (type) {
  case CU_GRAPH_NODE_TYPE_KERNEL: return walk->has_device_work = true;
  case CU_GRAPH_NODE_TYPE_MEMCPY:
    return REAL(cuGraphMemcpyNodeGetParams)(node, &copy) == CUDA_SUCCESS && (add_copy(walk, node, top, &copy), true);
  case CU_GRAPH_NODE_TYPE_MEMSET:
    return REAL(cuGraphMemsetNodeGetParams)(node, &fill) == CUDA_SUCCESS &&
           (add_fill(walk, node, top, FILL_OF(&fill)), true);
  case CU_GRAPH_NODE_TYPE_GRAPH:
    return REAL(cuGraphChildGraphNodeGetGraph)(node, &child) == CUDA_SUCCESS && (add_graph(walk, child, top), true);
  case CU_GRAPH_NODE_TYPE_MEM_ALLOC: return note_allocation(node);
  default: return type != CU_GRAPH_NODE_TYPE_CONDITIONAL;
  }
}

/* The driver lists nodes in the order of their making, so an allocation comes ahead of its uses. */
static void add_graph(struct thapi_graph *walk, CUgraph graph, CUgraphNode top) {
  size_t count = 0;
  CUgraphNode *nodes = NULL;
  bool listed = REAL(cuGraphGetNodes)(graph, NULL, &count) == CUDA_SUCCESS &&
                (!count || ((nodes = calloc(count, sizeof *nodes)) &&
                            REAL(cuGraphGetNodes)(graph, nodes, &count) == CUDA_SUCCESS));
  walk->partial |= !listed;
  for (size_t i = 0; listed && i < count; i++)
    if (!add_node(walk, nodes[i], top ? top : nodes[i]))
      walk->partial = true;
  free(nodes);
}

static struct thapi_graph walk_through(CUgraph graph) {
  struct thapi_graph walk = {0};
  CUstreamCaptureMode mode = cuda_relax();
  add_graph(&walk, graph, NULL);
  cuda_restore_mode(mode);
  return walk;
}

static bool has_graphs;

bool cuda_has_graphs(void) { return __atomic_load_n(&has_graphs, __ATOMIC_RELAXED); }

void cuda_graph_instantiated(CUgraphExec executable, CUgraph graph) {
  __atomic_store_n(&has_graphs, true, __ATOMIC_RELAXED);
  thapi_graph_instantiated(executable, walk_through(graph));
}

void cuda_graph_updated(CUgraphExec executable, CUgraphNode node, CUgraph graph) {
  thapi_graph_updated(executable, node, walk_through(graph));
}

void cuda_graph_copy_set(CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D *copy) {
  struct thapi_graph walk = {0};
  add_copy(&walk, node, node, copy);
  thapi_graph_updated(executable, node, walk);
}

static void set_fill(CUgraphExec executable, CUgraphNode node, CUdeviceptr to, uint64_t bytes) {
  struct thapi_graph walk = {0};
  add_fill(&walk, node, node, to, bytes);
  thapi_graph_updated(executable, node, walk);
}

void cuda_graph_fill_set(CUgraphExec executable, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *fill) {
  set_fill(executable, node, FILL_OF(fill));
}

void cuda_graph_node_set(CUgraphExec executable, CUgraphNode node, const CUgraphNodeParams *parameters) {
  if (parameters->type == CU_GRAPH_NODE_TYPE_MEMCPY)
    cuda_graph_copy_set(executable, node, &parameters->unnamed2.memcpy.copyParams);
  else if (parameters->type == CU_GRAPH_NODE_TYPE_MEMSET)
    set_fill(executable, node, FILL_OF(&parameters->unnamed2.memset));
  else if (parameters->type == CU_GRAPH_NODE_TYPE_GRAPH)
    cuda_graph_updated(executable, node, parameters->unnamed2.graph.graph);
}

void cuda_graph(struct cuda_command *command, CUgraphExec executable) {
  struct thapi_command launch = {.name_id = thapi_name_id(command->function)};
  cuda_place(command, &launch);
  command->flags = thapi_graph_launched(executable, &launch, command->open);
  if (command->id)
    cuda_issue(command, &launch, command->id);
}
