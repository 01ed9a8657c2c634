/* Tracks the copies and fills of graphs.
 *
 * A node cannot be asked what it does: for a 1D, symbol or driver copy, clr's hipGraphMemcpyNodeGetParams succeeds
 * and gives uninitialised memory, and a captured 3D fill has lost its depth. So each node is described by the call
 * that makes or changes it, and the description follows it into clones. */
#include "tracer.h"

/* By node, under the lock. */
static struct thapi_map descriptions;

/* NULL forgets the node. */
static void keep(hipGraphNode_t node, const struct thapi_command *description) {
  struct thapi_command *copy = description ? malloc(sizeof *copy) : NULL;
  if (copy)
    *copy = *description;
  thapi_lock();
  free(thapi_map_get(&descriptions, (uintptr_t)node));
  thapi_map_remove(&descriptions, (uintptr_t)node);
  if (copy && !thapi_map_put(&descriptions, (uintptr_t)node, copy))
    free(copy);
  thapi_unlock();
}

static bool recall(hipGraphNode_t node, struct thapi_command *description) {
  thapi_lock();
  const struct thapi_command *kept = thapi_map_get(&descriptions, (uintptr_t)node);
  if (kept)
    *description = *kept;
  thapi_unlock();
  return kept;
}

void hip_node_described(hipGraphExec_t executable, hipGraphNode_t node, const struct thapi_command *description) {
  if (!executable)
    return keep(node, description);
  struct thapi_graph walk = {0};
  thapi_graph_add(&walk, node, node, description);
  thapi_graph_updated(executable, node, walk);
}

hipGraphNode_t hip_captured_node(hipStream_t stream) {
  hipStreamCaptureStatus status;
  const hipGraphNode_t *latest;
  size_t count = 0;
  bool known = REAL(hipStreamGetCaptureInfo_v2)(stream, &status, NULL, NULL, &latest, &count) == hipSuccess;
  return known && count == 1 ? *latest : NULL;
}

/* In an order that a clone shares. `nodes` is to be freed, and is NULL if they cannot be had. */
struct nodes {
  hipGraphNode_t *nodes;
  size_t count;
};

static struct nodes nodes_of(hipGraph_t graph) {
  size_t count;
  bool numbers_types_as_now = hip_runtime_version() >= HIP_VERSION(5, 6); /* 5.2 does not */
  if (!graph || !numbers_types_as_now || REAL(hipGraphGetNodes)(graph, NULL, &count) != hipSuccess)
    return (struct nodes){0};
  hipGraphNode_t *nodes = calloc(count + 1, sizeof *nodes);
  if (nodes && (!count || REAL(hipGraphGetNodes)(graph, nodes, &count) == hipSuccess))
    return (struct nodes){nodes, count};
  free(nodes);
  return (struct nodes){0};
}

static hipGraphNodeType type_of(hipGraphNode_t node) {
  hipGraphNodeType type;
  return REAL(hipGraphNodeGetType)(node, &type) == hipSuccess ? type : hipGraphNodeTypeCount;
}

static hipGraph_t child_of(hipGraphNode_t node) {
  hipGraph_t child;
  return REAL(hipGraphChildGraphNodeGetGraph)(node, &child) == hipSuccess ? child : NULL;
}

/* Gives the nodes of `clone` the descriptions of those of `original`, or forgets them if that is NULL. */
static void mirror(hipGraph_t clone, hipGraph_t original) {
  struct nodes to = nodes_of(clone), from = nodes_of(original);
  for (size_t i = 0; i < to.count; i++) {
    hipGraphNodeType type = type_of(to.nodes[i]);
    hipGraphNode_t twin = from.count == to.count && type_of(from.nodes[i]) == type ? from.nodes[i] : NULL;
    struct thapi_command description;
    if (type == hipGraphNodeTypeGraph)
      mirror(child_of(to.nodes[i]), twin ? child_of(twin) : NULL);
    else
      keep(to.nodes[i], twin && recall(twin, &description) ? &description : NULL);
  }
  free(to.nodes), free(from.nodes);
}

static bool is_transfer(hipGraphNodeType type) {
  return type == hipGraphNodeTypeMemcpy || type == hipGraphNodeTypeMemset || type == hipGraphNodeTypeMemcpyFromSymbol ||
         type == hipGraphNodeTypeMemcpyToSymbol;
}

/* Returns how many kernels the graph has. */
static unsigned walk_through(struct thapi_graph *walk, hipGraph_t graph, hipGraphNode_t top) {
  struct nodes all = nodes_of(graph);
  unsigned kernels = 0;
  walk->partial |= !all.nodes;
  for (size_t i = 0; i < all.count; i++) {
    hipGraphNode_t node = all.nodes[i];
    hipGraphNodeType type = type_of(node);
    struct thapi_command description;
    kernels += type == hipGraphNodeTypeKernel;
    if (type == hipGraphNodeTypeGraph)
      kernels += walk_through(walk, child_of(node), top ? top : node);
    else if (is_transfer(type) && recall(node, &description))
      thapi_graph_add(walk, node, top ? top : node, &description);
    else
      walk->partial |= is_transfer(type) || type >= hipGraphNodeTypeCount;
  }
  free(all.nodes);
  return kernels;
}

/* Only a kernel is sure to have a record: the host may do a copy or a fill. */
static struct thapi_graph walk_of(hipGraph_t graph, unsigned *kernels) {
  struct thapi_graph walk = {0};
  *kernels = walk_through(&walk, graph, NULL);
  walk.has_device_work = *kernels;
  return walk;
}

/* Under the lock. clr refuses to destroy a graph twice, but does not check one that it is asked about. */
static struct thapi_map live_graphs;

void hip_graph_made(hipGraph_t graph, hipGraph_t original) {
  thapi_lock();
  thapi_map_put(&live_graphs, (uintptr_t)graph, &live_graphs);
  thapi_unlock();
  if (original)
    HIP_OWN_CALLS(mirror(graph, original))
}

void hip_graph_ending(hipGraph_t graph) {
  thapi_lock();
  bool is_live = thapi_map_get(&live_graphs, (uintptr_t)graph);
  thapi_map_remove(&live_graphs, (uintptr_t)graph);
  thapi_unlock();
  if (is_live)
    HIP_OWN_CALLS(mirror(graph, NULL))
}

void hip_node_ending(hipGraphNode_t node) { keep(node, NULL); }

void hip_graph_instantiated(hipGraphExec_t executable, hipGraph_t graph) {
  unsigned kernels;
  thapi_graph_instantiated(executable, walk_of(graph, &kernels));
  hip_set_kernel_count(executable, kernels);
}

void hip_executable_ending(hipGraphExec_t executable) {
  thapi_graph_destroyed(executable);
  hip_set_kernel_count(executable, 0);
}

void hip_node_enabled(hipGraphExec_t executable, hipGraphNode_t node, bool enabled) {
  thapi_graph_enable(executable, node, enabled);
  if (type_of(node) == hipGraphNodeTypeKernel)
    hip_enable_kernel(executable, node, enabled);
}

void hip_graph_set(hipGraphExec_t executable, hipGraphNode_t node, hipGraph_t graph) {
  if (executable)
    thapi_graph_updated(executable, node, walk_of(graph, &(unsigned){0}));
  else
    mirror(child_of(node), graph);
}

/* clr keeps the changes that it made before the node that it refused. */
void hip_graph_update_failed(hipGraphExec_t executable, const hipGraphNode_t *refused) {
  if (refused && *refused)
    thapi_graph_instantiated(executable, (struct thapi_graph){.partial = true});
}

void hip_fill_parameters(struct hip_command *command, const hipMemsetParams *fill) {
  hip_fill(command, fill->dst, (uint64_t)fill->elementSize * fill->width * (fill->height ? fill->height : 1));
}

/* Before ROCm 7 the driver's functions had a struct of their own, which also begins with the address. */
void hip_driver_fill_parameters(struct hip_command *command, const hipMemsetParams *fill) {
  hipMemsetParams asked;
  if (hip_runtime_version() >= HIP_VERSION(7, 0))
    hip_fill_parameters(command, fill);
  else if (!command->executable && REAL(hipGraphMemsetNodeGetParams)(command->node, &asked) == hipSuccess)
    hip_fill_parameters(command, &asked);
  else
    hip_fill(command, fill->dst, THAPI_UNKNOWN_SIZE);
}

void hip_node_parameters(struct hip_command *command, const hipGraphNodeParams *parameters) {
  if (parameters->type == hipGraphNodeTypeMemcpy)
    hip_copy_3d(command, &parameters->unnamed2.memcpy.copyParams);
  else if (parameters->type == hipGraphNodeTypeMemset)
    hip_fill_parameters(command, &parameters->unnamed2.memset);
  else if (parameters->type == hipGraphNodeTypeGraph)
    hip_graph_set(command->executable, command->node, parameters->unnamed2.graph.graph);
}

void hip_graph_launch(struct hip_command *command, hipGraphExec_t executable) {
  struct thapi_command launch = {.name_id = thapi_name_id(command->function)};
  hip_place(command, &launch);
  command->flags = thapi_graph_launched(executable, &launch, command->activity);
  if (command->activity) {
    unsigned kernels = hip_kernel_count(executable);
    thapi_activity_expect_kernels(command->activity, kernels);
    command->flags |= kernels ? 0 : THAPI_MAY_BE_EMPTY;
  }
  hip_issue(command, &launch, command->id);
}
