/* Kernels' names and launches. A large program registers far more kernels than it launches, so a name
 * is written to the trace only at the first launch. */
#include "tracer.h"

struct kernel {
  struct kernel *next; /* of the same module */
  const void *handle, *module;
  uint64_t name_id;
  char name[];
};

/* Under the lock. A kernel is freed only with its module. */
static struct thapi_map by_handle, by_module;

static void name_under_lock(const void *handle, const char *name, const void *module) {
  struct kernel *kernel = thapi_map_get(&by_handle, (uintptr_t)handle);
  if (kernel && kernel->module == module && !strcmp(kernel->name, name))
    return;
  if (!(kernel = malloc(sizeof *kernel + strlen(name) + 1)))
    return;
  *kernel = (struct kernel){.next = thapi_map_get(&by_module, (uintptr_t)module), .handle = handle, .module = module};
  strcpy(kernel->name, name);
  thapi_map_put(&by_module, (uintptr_t)module, kernel);
  thapi_map_put(&by_handle, (uintptr_t)handle, kernel);
}

void hip_name_kernel(const void *handle, const char *name, const void *module) {
  thapi_lock();
  if (name)
    name_under_lock(handle, name, module);
  thapi_unlock();
}

void hip_name_kernel_like(const void *handle, const void *known) {
  thapi_lock();
  struct kernel *kernel = thapi_map_get(&by_handle, (uintptr_t)known);
  if (kernel)
    name_under_lock(handle, kernel->name, kernel->module);
  thapi_unlock();
}

void hip_forget_kernels(const void *module) {
  thapi_lock();
  for (struct kernel *kernel = thapi_map_get(&by_module, (uintptr_t)module), *next; kernel; kernel = next) {
    next = kernel->next;
    if (thapi_map_get(&by_handle, (uintptr_t)kernel->handle) == kernel)
      thapi_map_remove(&by_handle, (uintptr_t)kernel->handle);
    free(kernel);
  }
  thapi_map_remove(&by_module, (uintptr_t)module);
  thapi_unlock();
}

/* No program unloads a kernel while it is launching it. */
static uint64_t name_id_of(const void *handle) {
  thapi_lock();
  struct kernel *kernel = thapi_map_get(&by_handle, (uintptr_t)handle);
  thapi_unlock();
  if (!kernel)
    return 0;
  uint64_t id = __atomic_load_n(&kernel->name_id, __ATOMIC_ACQUIRE);
  if (!id)
    __atomic_store_n(&kernel->name_id, id = thapi_name_id(kernel->name), __ATOMIC_RELEASE);
  return id;
}

static void issue(const struct hip_command *command, uint64_t name_id, dim3 grid, dim3 block) {
  struct thapi_command description = {.kind = THAPI_KERNEL,
                                      .name_id = name_id ? name_id : thapi_name_id(command->function),
                                      .grid = {grid.x, grid.y, grid.z},
                                      .block = {block.x, block.y, block.z}};
  hip_issue(command, &description, command->id);
}

void hip_kernel(const struct hip_command *command, const void *stub, dim3 grid, dim3 block) {
  if (command->id)
    issue(command, name_id_of(stub), grid, block);
}

void hip_module_kernel(const struct hip_command *command, hipFunction_t function, dim3 grid, dim3 block) {
  if (!command->id)
    return;
  uint64_t name_id = name_id_of(function);
  const char *name = name_id ? NULL : REAL(hipKernelNameRef)(function); /* from a call newer than the model */
  issue(command, name ? thapi_name_id(name) : name_id, grid, block);
}

void hip_kernels_on_devices(const char *function, const hipLaunchParams *launches, size_t count) {
  const bool ok = true;
  for (const hipLaunchParams *each = launches; each < launches + count; each++) {
    struct hip_command command = hip_begin_untimed(function, each->stream);
    HIP_ISSUE(hip_kernel, each->func, each->gridDim, each->blockDim)
  }
}

void hip_module_kernels_on_devices(const char *function, const hipFunctionLaunchParams *launches, size_t count) {
  const bool ok = true;
  for (const hipFunctionLaunchParams *each = launches; each < launches + count; each++) {
    struct hip_command command = hip_begin_untimed(function, each->hStream);
    HIP_ISSUE(hip_module_kernel, each->function, HIP_DIM3(each->gridDim), HIP_DIM3(each->blockDim))
  }
}

static uint32_t groups(uint32_t items, uint32_t size) { return size ? items / size + (items % size != 0) : 0; }

dim3 hip_grid_of(dim3 items, dim3 block) {
  return (dim3){groups(items.x, block.x), groups(items.y, block.y), groups(items.z, block.z)};
}

/* They nest when a launch's arguments launch too. A ring, so that unused ones do not pile up. */
enum { DEEPEST = 8 };
static __thread struct hip_configuration configurations[DEEPEST];
static __thread unsigned depth;

void hip_push_configuration(dim3 grid, dim3 block, hipStream_t stream) {
  configurations[depth++ % DEEPEST] = (struct hip_configuration){grid, block, stream};
}

struct hip_configuration hip_pop_configuration(void) {
  return depth ? configurations[--depth % DEEPEST] : (struct hip_configuration){0};
}
