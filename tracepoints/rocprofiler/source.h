/* Device records from rocprofiler-sdk, for the tracers of HIP and OpenMP. */
#pragma once

#include "activity.h"

/* NULL if this process gets no records. Call it for a command, once ROCm has started: the first call settles the
 * matter, and the first for each backend writes which timer is used. */
THAPI_PUBLIC struct thapi_activities *thapi_rocprofiler_activities(enum thapi_backend);

/* The id that records give the GPU at an address such as "0000:03:00.0". Zero if there are no records, or not
 * exactly one such GPU. */
THAPI_PUBLIC uint64_t thapi_rocprofiler_device(const char *pci_address);

/* Between these, what the thread submits outside a HIP command is OpenMP's. They nest. */
THAPI_PUBLIC void thapi_rocprofiler_enter_openmp(void);
THAPI_PUBLIC void thapi_rocprofiler_leave_openmp(void);
