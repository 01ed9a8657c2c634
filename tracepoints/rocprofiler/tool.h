/* What the files of our rocprofiler-sdk tool share. */
#pragma once

#include "sdk.h"
#include "source.h"

#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
extern struct sdk {
  SDK_FUNCTIONS(DECLARE)
} sdk;
#undef DECLARE

/* ---- agents.c */

sdk_agents_callback note_agents;

/* Zero for a CPU, and for GPUs that share an address. */
uint64_t device_of_agent(uint64_t agent);
uint64_t device_at(const char *pci_address);

/* ---- records.c */

void note_kernel(const struct sdk_kernel_symbol *);

/* Returns whether the kernel is one of the HIP runtime's own. */
bool describe_dispatch(struct thapi_activity *, const struct sdk_dispatch_info *);

/* Returns how many of the records were awaited. The others are not ours to write. */
size_t add_records(struct thapi_activities *, struct sdk_record_header **headers, size_t count);
