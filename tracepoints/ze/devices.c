/* Finds each device's id, and the properties of its timer and its engines. */
#include "timing.h"

static struct thapi_map devices, parents;

void l0_subdevices_found(ze_device_handle_t parent, const ze_device_handle_t *children, size_t count) {
  l0_lock();
  for (size_t i = 0; i < count; i++)
    if (children[i] != parent)
      thapi_map_put(&parents, (uintptr_t)children[i], parent);
  l0_unlock();
}

static uint64_t compute_groups_of(ze_device_handle_t handle) {
  ze_command_queue_group_properties_t groups[64];
  uint32_t count = sizeof groups / sizeof *groups;
  for (uint32_t i = 0; i < count; i++)
    groups[i] = (ze_command_queue_group_properties_t){.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES};
  REAL(zeDeviceGetCommandQueueGroupProperties)(handle, &count, groups);
  uint64_t bits = 0;
  for (uint32_t i = 0; i < sizeof groups / sizeof *groups; i++)
    bits |= (uint64_t)!!(groups[i].flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) << i;
  return bits;
}

static void describe(struct l0_device *device, bool is_root) {
  ze_device_properties_t old = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
  ze_device_properties_t new = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2};
  REAL(zeDeviceGetProperties)(device->handle, &old);
  REAL(zeDeviceGetProperties)(device->handle, &new);
  /* The old struct has whole nanoseconds per tick. The new one, where it is known, has ticks per second. */
  device->tick = new.timerResolution >= 100000 ? 1e9 / new.timerResolution : old.timerResolution;
  uint32_t bits = old.kernelTimestampValidBits;
  device->mask = bits && bits < 64 ? (UINT64_C(1) << bits) - 1 : UINT64_MAX;
  device->period = (device->mask + 1.0) * device->tick;
  l0_prepare_causes(l0_start_delay(device));
  device->compute_groups = compute_groups_of(device->handle);

  uint64_t halves[2];
  memcpy(halves, old.uuid.id, sizeof halves);
  device->id = halves[0] + halves[1];
  if (is_root)
    thapi_device_named(device->id, old.name, sizeof old.name);
}

struct l0_device *l0_device_of(ze_device_handle_t handle) {
  struct l0_device *device = thapi_map_get(&devices, (uintptr_t)handle);
  if (device || !(device = calloc(1, sizeof *device)))
    return device;
  device->handle = handle;
  thapi_map_put(&devices, (uintptr_t)handle, device);
  ze_device_handle_t parent = thapi_map_get(&parents, (uintptr_t)handle);
  describe(device, !parent);
  const struct l0_device *root = parent ? l0_device_of(parent) : NULL;
  if (root) {
    device->subdevice = device->id;
    device->id = root->id;
  }
  return device;
}
