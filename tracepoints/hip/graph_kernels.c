/* Counts the kernels that each executable graph launches. An update cannot change that, but disabling a node does. */
#include "tracer.h"

struct disabled {
  struct disabled *next;
  hipGraphNode_t node;
};

struct kernels {
  unsigned count; /* of those that are enabled */
  struct disabled *disabled;
};

/* By executable, under the lock. */
static struct thapi_map graphs;

void hip_set_kernel_count(hipGraphExec_t executable, unsigned count) {
  thapi_lock();
  struct kernels *kernels = thapi_map_get(&graphs, (uintptr_t)executable);
  for (struct disabled *each; kernels && (each = kernels->disabled); free(each))
    kernels->disabled = each->next;
  free(kernels);
  thapi_map_remove(&graphs, (uintptr_t)executable);
  if (count && (kernels = malloc(sizeof *kernels))) {
    *kernels = (struct kernels){.count = count};
    if (!thapi_map_put(&graphs, (uintptr_t)executable, kernels))
      free(kernels);
  }
  thapi_unlock();
}

void hip_enable_kernel(hipGraphExec_t executable, hipGraphNode_t node, bool enabled) {
  thapi_lock();
  struct kernels *kernels = thapi_map_get(&graphs, (uintptr_t)executable);
  struct disabled **at = kernels ? &kernels->disabled : NULL;
  while (at && *at && (*at)->node != node)
    at = &(*at)->next;
  if (at && *at && enabled) {
    struct disabled *found = *at;
    *at = found->next;
    free(found);
    kernels->count++;
  } else if (at && !*at && !enabled && kernels->count && (*at = malloc(sizeof **at))) {
    **at = (struct disabled){.node = node};
    kernels->count--;
  }
  thapi_unlock();
}

unsigned hip_kernel_count(hipGraphExec_t executable) {
  thapi_lock();
  const struct kernels *kernels = thapi_map_get(&graphs, (uintptr_t)executable);
  unsigned count = kernels ? kernels->count : 0;
  thapi_unlock();
  return count;
}
