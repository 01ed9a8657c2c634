/* Tracks the contexts in which commands have run, and when they end. A call on an event of a destroyed context is
 * undefined. So each slot counts the contexts that it has held, its lives, and an event of an earlier life is left
 * alone. */
#include <pthread.h>

#include "tracer.h"

/* Under the lock, except that `life` is atomic too. */
static struct slot {
  CUcontext handle; /* NULL once it is being given up */
  unsigned long long id;
  CUdevice device;
  uint64_t life, device_id;
  bool taken;
} slots[THAPI_MOST_DEVICES];
static int slots_used;

/* Those from cuCtxCreate. Any other is a primary context, or a green one that ends with it. */
static struct thapi_map regular;

static pthread_mutex_t endings = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

bool cuda_hold_endings(void) { return CUDA_LOCK(pthread_mutex_timedlock, &endings); }

void cuda_release_endings(bool held) {
  if (held)
    pthread_mutex_unlock(&endings);
}

enum cuda_visit cuda_enter(CUcontext handle) {
  CUcontext current = NULL;
  if (REAL(cuCtxGetCurrent)(&current) == CUDA_SUCCESS && current == handle)
    return CUDA_WAS_CURRENT;
  return REAL(cuCtxPushCurrent_v2)(handle) == CUDA_SUCCESS ? CUDA_PUSHED : CUDA_NOT_ENTERED;
}

void cuda_leave(enum cuda_visit visit) {
  CUcontext popped;
  if (visit == CUDA_PUSHED)
    REAL(cuCtxPopCurrent_v2)(&popped);
}

static struct slot slot_at(int index) {
  thapi_lock();
  struct slot slot = index < slots_used ? slots[index] : (struct slot){0};
  thapi_unlock();
  return slot;
}

struct cuda_context cuda_context_in(int index) {
  struct slot slot = slot_at(index);
  return (struct cuda_context){slot.handle, index, slot.life, slot.device_id};
}

bool cuda_is_alive(const struct cuda_context *context) {
  return __atomic_load_n(&slots[context->slot].life, __ATOMIC_ACQUIRE) == context->life;
}

/* Under the lock. */
static int index_of(CUcontext handle) {
  for (int index = 0; handle && index < slots_used; index++)
    if (slots[index].handle == handle)
      return index;
  return -1;
}

/* If the context has `ended` already, its events went with it. */
static void give_up(int index, uint64_t life, bool ended) {
  struct slot *slot = &slots[index];
  thapi_lock();
  bool ours = slot->handle && slot->life == life;
  if (ours) {
    slot->handle = NULL;
    __atomic_store_n(&slot->life, life + ended, __ATOMIC_RELEASE);
  }
  thapi_unlock();
  if (!ours)
    return;
  cuda_doubt_names();
  CUstreamCaptureMode mode = cuda_relax();
  bool held = cuda_hold_endings();
  if (cuda_timer)
    thapi_timer_leave_device(cuda_timer, index);
  cuda_release_endings(held);
  cuda_restore_mode(mode);
  thapi_lock();
  __atomic_store_n(&slot->life, life + 1, __ATOMIC_RELEASE);
  slot->taken = false;
  thapi_unlock();
}

/* Ordinals differ between processes that are shown different devices. Only the second version of the
 * call tells MIG instances apart. */
static uint64_t hash_of(CUdevice device) {
  CUuuid uuid;
  if (REAL(cuDeviceGetUuid_v2)(&uuid, device) != CUDA_SUCCESS && REAL(cuDeviceGetUuid)(&uuid, device) != CUDA_SUCCESS)
    return device + 1;
  return thapi_hash(&uuid, sizeof uuid, 0) >> 16 | 1; /* not zero, and exact as a JSON number */
}

static uint64_t identify(CUdevice device) {
  uint64_t id = hash_of(device);
  char name[256] = {0};
  REAL(cuDeviceGetName)(name, sizeof name, device);
  thapi_device_named(id, name, sizeof name);
  return id;
}

static uint64_t device_ids[THAPI_MOST_DEVICES];

void cuda_identify_devices(void) {
  int count = 0;
  CUdevice device;
  REAL(cuDeviceGetCount)(&count);
  for (int ordinal = 0; ordinal < count && ordinal < THAPI_MOST_DEVICES; ordinal++)
    device_ids[ordinal] = REAL(cuDeviceGet)(&device, ordinal) == CUDA_SUCCESS ? identify(device) : 0;
}

uint64_t cuda_device_id(uint32_t ordinal) { return ordinal < THAPI_MOST_DEVICES ? device_ids[ordinal] : 0; }

static struct cuda_context admit(CUcontext handle, unsigned long long id) {
  struct cuda_context context = {.handle = handle, .slot = -1};
  CUdevice device;
  enum cuda_visit visit = cuda_enter(handle);
  bool found = visit && REAL(cuCtxGetDevice)(&device) == CUDA_SUCCESS;
  cuda_leave(visit);
  if (!found)
    return context;
  context.device_id = identify(device);

  thapi_lock();
  context.slot = index_of(handle); /* another thread may have been quicker */
  for (int index = 0; context.slot < 0 && index < THAPI_MOST_DEVICES; index++) {
    struct slot *slot = &slots[index];
    if (slot->taken)
      continue;
    slot->handle = handle, slot->id = id, slot->device = device, slot->device_id = context.device_id;
    slot->taken = true;
    slots_used += index == slots_used;
    context.slot = index;
  }
  context.life = context.slot < 0 ? 0 : slots[context.slot].life;
  thapi_unlock();
  return context;
}

/* Zero before CUDA 12. */
static unsigned long long id_of(CUcontext handle) {
  unsigned long long id;
  return REAL(cuCtxGetId)(handle, &id) == CUDA_SUCCESS ? id : 0;
}

/* The id shows a context that ended unseen, as it can through cudart's private entry points. */
struct cuda_context cuda_context_of(CUstream stream) {
  CUcontext handle = NULL;
  if (REAL(cuStreamGetCtx)(stream, &handle) != CUDA_SUCCESS || !handle)
    return (struct cuda_context){.slot = -1};
  unsigned long long id = id_of(handle);
  thapi_lock();
  int index = index_of(handle);
  struct slot slot = index < 0 ? (struct slot){0} : slots[index];
  thapi_unlock();
  if (index >= 0 && slot.id == id)
    return (struct cuda_context){handle, index, slot.life, slot.device_id};
  if (index >= 0)
    give_up(index, slot.life, true);
  return admit(handle, id);
}

void cuda_context_created(CUcontext handle) {
  thapi_lock();
  thapi_map_put(&regular, (uintptr_t)handle, &regular);
  thapi_unlock();
}

void cuda_context_ending(CUcontext handle) {
  cuda_flush(thapi_activities_flush);
  cuda_doubt_names();
  thapi_lock();
  thapi_map_remove(&regular, (uintptr_t)handle);
  int index = index_of(handle);
  uint64_t life = index < 0 ? 0 : slots[index].life;
  thapi_unlock();
  if (index >= 0)
    give_up(index, life, false);
}

void cuda_green_context_ending(CUgreenCtx green) {
  CUcontext handle;
  if (green && REAL(cuCtxFromGreenCtx)(&handle, green) == CUDA_SUCCESS)
    cuda_context_ending(handle);
}

static bool ends_with_primary(const struct slot *slot) {
  thapi_lock();
  bool ends = slot->handle && !thapi_map_get(&regular, (uintptr_t)slot->handle);
  thapi_unlock();
  return ends;
}

void cuda_primary_context_ending(CUdevice device) {
  cuda_flush(thapi_activities_flush);
  cuda_doubt_names();
  for (int index = 0; index < THAPI_MOST_DEVICES; index++) {
    struct slot slot = slot_at(index);
    if (slot.device == device && ends_with_primary(&slot))
      give_up(index, slot.life, slot.id != id_of(slot.handle));
  }
}

/* Only the last release ends the context, and the count is the driver's secret. Giving up beforehand
 * would lose running commands at every other release, so no event is touched until we can ask. */
bool cuda_primary_context_releasing(void) {
  cuda_flush(thapi_activities_after_wait);
  cuda_doubt_names();
  bool held = cuda_hold_endings();
  cuda_harvest(THAPI_LAST_CHANCE);
  if (cuda_timer)
    thapi_timer_pause(cuda_timer);
  return held;
}

static bool has_ended(const struct slot *slot) {
  unsigned flags;
  int active = 0;
  REAL(cuDevicePrimaryCtxGetState)(slot->device, &flags, &active);
  return !active || slot->id != id_of(slot->handle);
}

void cuda_primary_context_released(bool held) {
  for (int index = 0; index < THAPI_MOST_DEVICES; index++) {
    struct slot slot = slot_at(index);
    if (slot.handle && ends_with_primary(&slot) && has_ended(&slot))
      give_up(index, slot.life, true);
  }
  if (cuda_timer)
    thapi_timer_resume(cuda_timer);
  cuda_release_endings(held);
}
