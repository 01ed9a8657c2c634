/* What identifies a device, and how its ticks become times. */
#include "timing.h"

/* How long one reading of the device's clock is trusted. Clocks drift by some parts per million. */
#define ANCHOR_LIFE 100000000
/* How far ahead of its submission a start may seem to be, through that drift and the reading's delay. */
#define SLACK 1000000

static struct thapi_map devices, parents;

void l0_subdevices_found(ze_device_handle_t parent, const ze_device_handle_t *children, size_t count) {
  l0_lock();
  for (size_t i = 0; i < count; i++)
    if (children[i] != parent)
      thapi_map_put(&parents, (uintptr_t)children[i], parent);
  l0_unlock();
}

static void describe(struct l0_device *device) {
  ze_device_properties_t old = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
  ze_device_properties_t new = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2};
  REAL(zeDeviceGetProperties)(device->handle, &old);
  REAL(zeDeviceGetProperties)(device->handle, &new);
  /* The old struct has whole nanoseconds per tick. The new one, where it is known, has ticks per second. */
  device->tick = new.timerResolution >= 100000 ? 1e9 / new.timerResolution : old.timerResolution;
  uint32_t bits = old.kernelTimestampValidBits;
  device->mask = bits && bits < 64 ? (UINT64_C(1) << bits) - 1 : UINT64_MAX;

  uint64_t halves[2];
  memcpy(halves, old.uuid.id, sizeof halves);
  device->id = halves[0] + halves[1];
}

struct l0_device *l0_device_of(ze_device_handle_t handle) {
  struct l0_device *device = thapi_map_get(&devices, (uintptr_t)handle);
  if (device || !(device = calloc(1, sizeof *device)))
    return device;
  device->handle = handle;
  thapi_map_put(&devices, (uintptr_t)handle, device);
  describe(device);
  ze_device_handle_t parent = thapi_map_get(&parents, (uintptr_t)handle);
  const struct l0_device *root = parent ? l0_device_of(parent) : NULL;
  if (root) {
    device->subdevice = device->id;
    device->id = root->id;
  }
  return device;
}

static bool has_anchor(struct l0_device *device, uint64_t now) {
  uint64_t host;
  if (now - device->anchor_time > ANCHOR_LIFE) {
    if (REAL(zeDeviceGetGlobalTimestamps)(device->handle, &host, &device->anchor_ticks) != ZE_RESULT_SUCCESS)
      return false;
    device->anchor_time = (now + thapi_now()) / 2;
  }
  return true;
}

/* The first moment, from the submission on, at which the device's clock read `ticks`. */
static uint64_t time_of(struct l0_device *device, uint64_t ticks, uint64_t submitted) {
  uint64_t slack = thapi_min(SLACK / device->tick, device->mask / 4);
  int64_t since_anchor = (int64_t)(submitted - device->anchor_time) / device->tick;
  uint64_t delay = (ticks - (device->anchor_ticks + since_anchor) + slack) & device->mask;
  double nanoseconds = delay > slack ? (delay - slack) * device->tick : 0;
  return nanoseconds < 1e17 ? submitted + (uint64_t)nanoseconds : submitted;
}

void l0_write_timing(struct l0_device *device, uint64_t id, uint64_t submitted, ze_kernel_timestamp_data_t stamps) {
  double exact = ((stamps.kernelEnd - stamps.kernelStart) & device->mask) * device->tick;
  if (!device->tick || exact > 1e17) { /* the second is an end before the start */
    thapi_command_ended(id, THAPI_NOT_TIMED);
    return;
  }
  uint64_t duration = exact + 0.5, now = thapi_now();
  uint64_t start = has_anchor(device, now) ? time_of(device, stamps.kernelStart, submitted) : submitted;
  /* Whatever the clocks say, it has ended by now. */
  if (start + duration > now)
    start = submitted + duration < now ? now - duration : submitted;
  thapi_command_timed(id, start, duration);
}
