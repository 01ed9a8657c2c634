/* Lists the SDK's GPUs. Their ids come from their PCI addresses, so that processes agree on them. */
#include <stdio.h>

#include "stream_timer.h"
#include "tool.h"

/* Written once, before the first record. */
static struct gpu {
  uint64_t agent, id;
} gpus[THAPI_MOST_DEVICES];
static size_t gpu_count;

/* Not zero, and exact as a JSON number. */
static uint64_t id_of(const char *pci_address) { return thapi_hash(pci_address, strlen(pci_address), 0) >> 16 | 1; }

int note_agents(uint32_t version, const struct sdk_agent **agents, size_t count, void *data) {
  (void)version, (void)data;
  for (size_t i = 0; i < count && gpu_count < THAPI_MOST_DEVICES; i++) {
    uint32_t location = agents[i]->location_id;
    char address[32];
    snprintf(address, sizeof address, "%04x:%02x:%02x.%x", agents[i]->domain, location >> 8 & 0xff,
             location >> 3 & 0x1f, location & 7);
    if (agents[i]->type == SDK_AGENT_TYPE_GPU)
      gpus[gpu_count++] = (struct gpu){agents[i]->id, id_of(address)};
  }
  for (size_t i = 0; i < gpu_count; i++) {
    uint64_t id = gpus[i].id;
    for (size_t later = i + 1; later < gpu_count; later++)
      if (gpus[later].id == id)
        gpus[i].id = gpus[later].id = 0;
  }
  return 0;
}

uint64_t device_of_agent(uint64_t agent) {
  for (size_t i = 0; i < gpu_count; i++)
    if (gpus[i].agent == agent)
      return gpus[i].id;
  return 0;
}

uint64_t device_at(const char *pci_address) {
  uint64_t id = id_of(pci_address);
  for (size_t i = 0; i < gpu_count; i++)
    if (gpus[i].id == id)
      return id;
  return 0;
}
