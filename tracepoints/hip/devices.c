/* Identifies the HIP runtime's version, its devices, and whether it runs on top of another traced API. */
#include "../rocprofiler/source.h"
#include "tracer.h"

enum { UNKNOWN, OWNER, BYSTANDER };

static int role = UNKNOWN;

/* Only a runtime that has started has shown what it runs on. Threads that race here agree. */
static int first_role(void) {
  hipError_t saved = hip_save_error();
  int count = 0;
  REAL(hipInit)(0);
  REAL(hipGetDeviceCount)(&count);
  if (count <= 0)
    return BYSTANDER; /* every call fails alike, so there is no error to restore */
  hip_restore_error(saved);
  return OWNER;
}

/* The second test is for a runtime that calls the lower API only from threads of its own. */
static bool is_layered(void) {
  static uint32_t examined;
  return thapi_runs_on_traced_api(THIS_API_BIT) || thapi_links_active_api(this_implementation, &examined);
}

bool hip_owns_commands(void) {
  int known = __atomic_load_n(&role, __ATOMIC_RELAXED);
  if (known == BYSTANDER)
    return false;
  int now = known == UNKNOWN && !is_layered() ? first_role() : known;
  if (is_layered())
    now = BYSTANDER;
  if (now != known)
    __atomic_store_n(&role, now, __ATOMIC_RELAXED);
  return now == OWNER;
}

int hip_runtime_version(void) {
  int version = 0;
  REAL(hipRuntimeGetVersion)(&version);
  return version;
}

int hip_current_device(void) {
  int device;
  return REAL(hipGetDevice)(&device) == hipSuccess ? device : -1;
}

int hip_device_of(hipStream_t stream) {
  int device = stream && stream != HIP_STREAM_PER_THREAD ? REAL(hipGetStreamDeviceId)(stream) : -1;
  return device < 0 ? hip_current_device() : device;
}

/* Ordinals differ between processes that are shown different devices. Consumer cards share one UUID,
 * and the partitions of one card may share a PCI address, so both count. */
static uint64_t identify(int device) {
  static const struct identity {
    hipUUID uuid;
    char address[32];
  } blank;
  struct identity identity = blank;
  REAL(hipDeviceGetUuid)(&identity.uuid, device);
  REAL(hipDeviceGetPCIBusId)(identity.address, sizeof identity.address, device);
  uint64_t in_records = thapi_rocprofiler_device(identity.address);
  if (in_records)
    return in_records;
  if (!memcmp(&identity, &blank, sizeof blank))
    return device + 1;
  return thapi_hash(&identity, sizeof identity, 0) >> 16 | 1; /* not zero, and exact as a JSON number */
}

uint64_t hip_device_id(int device) {
  static uint64_t ids[THAPI_MOST_DEVICES];
  if (device < 0 || device >= THAPI_MOST_DEVICES)
    return 0;
  uint64_t id = __atomic_load_n(&ids[device], __ATOMIC_RELAXED);
  if (!id) {
    __atomic_store_n(&ids[device], id = identify(device), __ATOMIC_RELAXED);
    char name[256] = {0};
    REAL(hipDeviceGetName)(name, sizeof name, device);
    thapi_device_named(id, name, sizeof name);
  }
  return id;
}
