/* Counts the kernels that each executable graph launches. An update cannot change that, but disabling a node does. */
#include "tracer.h"

struct kernels {
  unsigned count; /* of those that are enabled */
  struct thapi_map disabled;
};

/* By executable, under the lock. */
static struct thapi_map graphs;

void hip_set_kernel_count(hipGraphExec_t executable, unsigned count) {
  thapi_lock();
  struct kernels *kernels = thapi_map_get(&graphs, (uintptr_t)executable);
  if (kernels)
    thapi_map_clear(&kernels->disabled);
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
  bool was_disabled = kernels && thapi_map_get(&kernels->disabled, (uintptr_t)node);
  if (was_disabled && enabled) {
    thapi_map_remove(&kernels->disabled, (uintptr_t)node);
    kernels->count++;
  } else if (kernels && !was_disabled && !enabled && kernels->count) {
    kernels->count -= thapi_map_put(&kernels->disabled, (uintptr_t)node, kernels);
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
