/* Describes kernel launches. */
#include "tracer.h"

static void issue(const struct hip_command *command, uint64_t name_id, dim3 grid, dim3 block) {
  struct thapi_command description = {.kind = THAPI_KERNEL,
                                      .name_id = name_id ? name_id : thapi_name_id(command->function),
                                      .grid = {grid.x, grid.y, grid.z},
                                      .block = {block.x, block.y, block.z}};
  hip_issue(command, &description, command->id);
}

void hip_kernel(const struct hip_command *command, const void *stub, dim3 grid, dim3 block) {
  if (command->id)
    issue(command, thapi_kernel_name_id(stub), grid, block);
}

void hip_module_kernel(const struct hip_command *command, hipFunction_t function, dim3 grid, dim3 block) {
  if (!command->id)
    return;
  uint64_t name_id = thapi_kernel_name_id(function);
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
