/* Kernels' names by handle. Handles are addresses, so one table serves every API. These take the lock. */
#pragma once

#include "runtime.h"

/* `module` is what the kernel is unloaded with. */
THAPI_PUBLIC void thapi_name_kernel(const void *kernel, const char *name, const void *module);
THAPI_PUBLIC void thapi_name_kernel_like(const void *kernel, const void *known);
THAPI_PUBLIC void thapi_forget_kernels(const void *module);

/* Zero if the kernel was never named. */
THAPI_PUBLIC uint64_t thapi_kernel_name_id(const void *kernel);
