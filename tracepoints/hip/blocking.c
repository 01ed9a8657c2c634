/* Decides whether a copy or a fill blocks until it has run, by the rules of clr's hipamd/src/hip_memory.cpp. */
#include "tracer.h"

static bool is_async(const char *function) { return strstr(function, "Async"); }

bool hip_fill_blocks(const char *function, struct hip_end to) {
  if (is_async(function))
    return false;
  struct thapi_block block = thapi_block_at(&hip_allocations, to.address);
  return to.kind != THAPI_MEMORY_DEVICE || (block.size && block.start != to.address);
}

bool hip_copy_blocks(const char *function, struct hip_end to, struct hip_end from) {
  bool is_flat = !strstr(function, "2D") && !strstr(function, "3D");
  if (to.kind == THAPI_MEMORY_PAGEABLE)
    return true;
  if (is_async(function)) /* from ROCm 6.4 a pageable source may be staged */
    return from.kind == THAPI_MEMORY_PAGEABLE && is_flat && hip_runtime_version() < HIP_VERSION(6, 4);
  if (to.kind != THAPI_MEMORY_DEVICE || from.kind != THAPI_MEMORY_DEVICE)
    return true;
  return is_flat && !strstr(function, "Peer") && hip_are_on_different_devices(to.address, from.address);
}
