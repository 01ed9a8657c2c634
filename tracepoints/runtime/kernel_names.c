/* Keeps kernels' names by handle. A large program registers far more kernels than it launches, so a name is written
 * to the trace only at the first launch. */
#include "kernel_names.h"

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

void thapi_name_kernel(const void *handle, const char *name, const void *module) {
  thapi_lock();
  if (name)
    name_under_lock(handle, name, module);
  thapi_unlock();
}

void thapi_name_kernel_like(const void *handle, const void *known) {
  thapi_lock();
  struct kernel *kernel = thapi_map_get(&by_handle, (uintptr_t)known);
  if (kernel)
    name_under_lock(handle, kernel->name, kernel->module);
  thapi_unlock();
}

void thapi_forget_kernels(const void *module) {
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
uint64_t thapi_kernel_name_id(const void *handle) {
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
