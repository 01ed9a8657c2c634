/* Describes a command: its name, its sizes, and the kinds of memory that it reads and writes. */
#include "tracer.h"

struct thapi_allocations l0_allocations;

void l0_memory_imported(ze_context_handle_t context, const void *address) {
  void *base = NULL;
  size_t size = 0;
  ze_memory_allocation_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
  REAL(zeMemGetAddressRange)(context, address, &base, &size);
  REAL(zeMemGetAllocProperties)(context, address, &properties, NULL);
  enum thapi_memory kind = properties.type == ZE_MEMORY_TYPE_HOST ? THAPI_MEMORY_HOST : THAPI_MEMORY_DEVICE;
  thapi_allocated_by(&l0_allocations, base, size, kind, context);
}

/* A program may not use one kernel from two threads at once, so only the map needs the lock. */
struct kernel {
  char *name; /* until the first launch writes it to the trace */
  uint64_t name_id;
  uint16_t simd;
  uint32_t block[3];
};

static struct thapi_map kernels;

static struct kernel *kernel_of(ze_kernel_handle_t handle) {
  thapi_lock();
  struct kernel *kernel = thapi_map_get(&kernels, (uintptr_t)handle);
  if (!kernel && handle && (kernel = calloc(1, sizeof *kernel)))
    thapi_map_put(&kernels, (uintptr_t)handle, kernel);
  thapi_unlock();
  return kernel;
}

void l0_kernel_ending(ze_kernel_handle_t handle) {
  thapi_lock();
  struct kernel *kernel = thapi_map_get(&kernels, (uintptr_t)handle);
  thapi_map_remove(&kernels, (uintptr_t)handle);
  thapi_unlock();
  if (kernel)
    free(kernel->name);
  free(kernel);
}

void l0_kernel_created(ze_kernel_handle_t handle, const char *name) {
  l0_kernel_ending(handle);
  struct kernel *kernel = kernel_of(handle);
  if (kernel && name)
    kernel->name = strdup(name);
}

void l0_kernel_sized(ze_kernel_handle_t handle, uint32_t x, uint32_t y, uint32_t z) {
  struct kernel *kernel = kernel_of(handle);
  if (kernel)
    memcpy(kernel->block, (uint32_t[]){x, y, z}, sizeof kernel->block);
}

static void prepare_for_launch(struct kernel *kernel, ze_kernel_handle_t handle) {
  char *name = __atomic_exchange_n(&kernel->name, NULL, __ATOMIC_ACQ_REL);
  size_t size = 0;
  if (!name && REAL(zeKernelGetName)(handle, &size, NULL) == ZE_RESULT_SUCCESS && (name = calloc(size + 1, 1)))
    REAL(zeKernelGetName)(handle, &size, name);
  ze_kernel_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES};
  REAL(zeKernelGetProperties)(handle, &properties);
  kernel->simd = properties.maxSubgroupSize;
  kernel->name_id = thapi_name_id(name && *name ? name : "(unknown)");
  free(name);
}

void l0_is_launch(struct l0_append *append, ze_kernel_handle_t handle, const ze_group_count_t *groups,
                  const ze_group_size_t *sizes) {
  struct thapi_command *command = &append->step.command;
  append->step.is_command = true;
  command->kind = THAPI_KERNEL;
  struct kernel *kernel = kernel_of(handle);
  if (!kernel)
    return;
  if (!kernel->name_id)
    prepare_for_launch(kernel, handle);
  command->name_id = kernel->name_id;
  if (sizes) /* the kernel keeps them for later launches */
    memcpy(kernel->block, sizes, sizeof kernel->block);
  if (groups) {
    command->simd = kernel->simd;
    memcpy(command->grid, groups, sizeof command->grid);
    memcpy(command->block, kernel->block, sizeof command->block);
  }
}

/* A depth of zero means two dimensions. */
uint64_t l0_region_bytes(const ze_copy_region_t *region) {
  return region ? (uint64_t)region->width * region->height * (region->depth ? region->depth : 1) : 0;
}

void l0_is_command(struct l0_append *append, const char *name, enum thapi_kind kind) {
  append->step.is_command = true;
  append->step.command = (struct thapi_command){.kind = kind, .name_id = thapi_name_id(name)};
  if (kind == THAPI_COPY)
    append->step.command.bytes = THAPI_UNKNOWN_SIZE;
}

void l0_is_copy(struct l0_append *append, const char *name, uint64_t bytes, const void *from, const void *to) {
  append->step.is_command = true;
  thapi_describe_transfer(&append->step.command, name, bytes, thapi_memory_at(&l0_allocations, from),
                          thapi_memory_at(&l0_allocations, to));
}

void l0_is_fill(struct l0_append *append, const char *name, uint64_t bytes, const void *to) {
  append->step.is_command = true;
  thapi_describe_transfer(&append->step.command, name, bytes, THAPI_MEMORY_NONE, thapi_memory_at(&l0_allocations, to));
}
