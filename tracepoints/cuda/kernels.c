/* Finds kernels' names, and describes their launches. */
#include "tracer.h"

/* Under the lock. Only a hint, which saves a refused call. */
static struct thapi_map kernels;

void cuda_note_kernel(const void *handle, bool is_kernel) {
  thapi_lock();
  if (is_kernel)
    thapi_map_put(&kernels, (uintptr_t)handle, &kernels);
  else
    thapi_map_remove(&kernels, (uintptr_t)handle);
  thapi_unlock();
}

/* Tries the call for a CUkernel and the one for a CUfunction, the likelier first. */
static bool ask(CUresult (*call)(void *handle, bool is_kernel, void *answer), void *handle, void *answer) {
  thapi_lock();
  bool is_kernel = thapi_map_get(&kernels, (uintptr_t)handle);
  thapi_unlock();
  CUresult result = call(handle, is_kernel, answer);
  if (result != CUDA_ERROR_INVALID_HANDLE && result != CUDA_ERROR_INVALID_VALUE)
    return result == CUDA_SUCCESS;
  if (call(handle, !is_kernel, answer) != CUDA_SUCCESS)
    return false;
  cuda_note_kernel(handle, !is_kernel);
  return true;
}

static CUresult get_name(void *handle, bool is_kernel, void *name) {
  return is_kernel ? REAL(cuKernelGetName)(name, handle) : REAL(cuFuncGetName)(name, handle);
}

static CUresult load(void *handle, bool is_kernel, void *function) {
  return is_kernel ? REAL(cuKernelGetFunction)(function, handle) : REAL(cuFuncLoad)(handle);
}

/* Under lazy loading the first launch would do this between our events, and it can take milliseconds. */
void cuda_load_kernel(CUfunction handle, CUcontext context) {
  CUfunction function;
  enum cuda_visit visit = cuda_enter(context);
  if (visit)
    ask(load, handle, &function);
  cuda_leave(visit);
}

static bool doubted;

void cuda_doubt_names(void) { __atomic_store_n(&doubted, true, __ATOMIC_RELAXED); }

/* The driver's answers are not kept: a handle that we did not see made can end unseen too. Drivers before
 * CUDA 12.3 have none. */
static uint64_t name_id_of(CUfunction handle) {
  uint64_t id = __atomic_load_n(&doubted, __ATOMIC_RELAXED) ? 0 : thapi_kernel_name_id(handle);
  if (id)
    return id;
  const char *name = NULL;
  return ask(get_name, handle, &name) && name ? thapi_name_id(name) : thapi_kernel_name_id(handle);
}

void cuda_kernel(const struct cuda_command *command, CUfunction handle, struct cuda_shape shape) {
  if (!command->id)
    return;
  struct thapi_command description = {.kind = THAPI_KERNEL, .name_id = name_id_of(handle)};
  if (!description.name_id)
    description.name_id = thapi_name_id(command->function);
  memcpy(description.grid, shape.grid, sizeof shape.grid);
  memcpy(description.block, shape.block, sizeof shape.block);
  cuda_issue(command, &description, command->id);
}

void cuda_kernels_on_devices(const char *function, const CUDA_LAUNCH_PARAMS *launches, size_t count) {
  const CUresult result = CUDA_SUCCESS;
  for (size_t i = 0; i < count; i++) {
    struct cuda_command command = cuda_begin_untimed(function, launches[i].hStream);
    CUDA_ISSUE(cuda_kernel, launches[i].function, CUDA_SHAPE(launches[i].))
  }
}
