/* Tracks live allocations, to tell what kind of memory a copy reads and writes. */
#include "tracer.h"

struct thapi_allocations hip_allocations;

/* The other owners are modules, whose handles are never this small. */
static const void *as_owner(int device) { return (const void *)(uintptr_t)(device + 1); }

static void remember(const void *start, size_t size, enum thapi_memory kind) {
  thapi_allocated_by(&hip_allocations, start, size, kind, as_owner(hip_current_device()));
}

void hip_allocated(const void *start, size_t size, enum thapi_memory kind) {
  if (!hip_owns_commands())
    return;
  hipError_t saved = hip_save_error();
  remember(start, size, kind);
  hip_restore_error(saved);
}

void hip_mapped(void *address, enum thapi_memory kind) {
  if (!hip_owns_commands() || thapi_memory_at(&hip_allocations, address) != THAPI_MEMORY_PAGEABLE)
    return;
  hipError_t saved = hip_save_error();
  hipDeviceptr_t start;
  size_t size;
  if (REAL(hipMemGetAddressRange)(&start, &size, address) == hipSuccess && (uintptr_t)address - (uintptr_t)start < size)
    remember(start, size, kind);
  hip_restore_error(saved);
}

void hip_symbol_located(const void *address, const void *symbol) {
  if (!hip_owns_commands() || thapi_memory_at(&hip_allocations, address) != THAPI_MEMORY_PAGEABLE)
    return;
  hipError_t saved = hip_save_error();
  size_t size;
  if (REAL(hipGetSymbolSize)(&size, symbol) == hipSuccess)
    remember(address, size, THAPI_MEMORY_DEVICE);
  hip_restore_error(saved);
}

bool hip_are_on_different_devices(const void *one, const void *other) {
  const void *first = thapi_block_at(&hip_allocations, one).owner;
  const void *second = thapi_block_at(&hip_allocations, other).owner;
  return first && second && first != second && first <= as_owner(THAPI_MOST_DEVICES) &&
         second <= as_owner(THAPI_MOST_DEVICES);
}

void hip_forget_memory_of(int device) { thapi_freed_with(&hip_allocations, as_owner(device)); }
