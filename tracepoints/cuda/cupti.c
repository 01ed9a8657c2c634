/* Takes CUPTI for our own use, and gives it up to the program's profiler: a process has only one subscriber, one pair
 * of buffer callbacks and one clock. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>

#include "tracer.h"

enum { MOST_CALLBACKS = 2048 };

/* In nanoseconds: how long the program's profiler may have to wait for the commands that we are timing. */
#define PATIENCE 2000000000

static const enum cupti_kind kinds[] = {CUPTI_KERNEL, CUPTI_COPY, CUPTI_PEER_COPY, CUPTI_FILL};
static const char PROGRAM_PROFILES[] = "the program started a profiler of its own";

struct cupti cuda_cupti;
struct thapi_activities *cuda_activities;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static enum state { UNDECIDED, RECORDING, NOT_RECORDING } state; /* atomic; changes under the lock, like the rest */
static char detail[512];                                         /* for thapi_timer_chosen */
static bool announced, owns_clock;
static void *subscriber;

#define SAY(...) snprintf(detail, sizeof detail, __VA_ARGS__)

static enum state state_now(void) { return __atomic_load_n(&state, __ATOMIC_ACQUIRE); }

static void become(enum state next) {
  __atomic_store_n(&announced, false, __ATOMIC_RELAXED);
  __atomic_store_n(&state, next, __ATOMIC_RELEASE);
}

/* It cannot be unregistered, so in the end it gives CUPTI's own default. */
static uint64_t read_clock(void) {
  if (__atomic_load_n(&owns_clock, __ATOMIC_RELAXED))
    return thapi_now();
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static void on_call(void *user_data, int domain, uint32_t id, const struct cupti_call *call) {
  (void)user_data, (void)id;
  struct thapi_activities *activities = __atomic_load_n(&cuda_activities, __ATOMIC_ACQUIRE);
  if (activities && domain == CUPTI_DRIVER_DOMAIN && call->site == CUPTI_CALL_ENTERS && call->correlation)
    thapi_activity_tie(activities, call->correlation, !(thapi_thread.inside & THIS_API_BIT));
}

static bool submits_work(const char *function) {
  static const char *const prefixes[] = {"cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"};
  for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
    if (!strncmp(function, prefixes[i], strlen(prefixes[i])))
      return !strstr(function, "HostFunc");
  return false;
}

static int enable(void) {
  int result = CUPTI_OK;
  for (uint32_t id = 1; !result && id < MOST_CALLBACKS; id++) {
    const char *function = NULL;
    bool exists = cuda_cupti.GetCallbackName(CUPTI_DRIVER_DOMAIN, id, &function) == CUPTI_OK && function;
    if (exists && submits_work(function))
      result = cuda_cupti.EnableCallback(1, subscriber, CUPTI_DRIVER_DOMAIN, id);
  }
  __atomic_store_n(&owns_clock, true, __ATOMIC_RELAXED);
  result = result ? result : cuda_cupti.ActivityRegisterTimestampCallback(read_clock);
  result = result ? result : cuda_cupti.ActivityRegisterCallbacks(cuda_give_buffer, cuda_take_buffer);
  for (size_t i = 0; !result && i < sizeof kinds / sizeof *kinds; i++)
    result = cuda_cupti.ActivityEnable(kinds[i]);
  return result;
}

static void disable(void) {
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
    cuda_cupti.ActivityDisable(kinds[i]);
}

/* CUPTI may be detached only from an idle device. */
static void let_go(bool is_idle) {
  cuda_cupti.Unsubscribe(subscriber);
  if (is_idle)
    cuda_cupti.Finalize();
  __atomic_store_n(&owns_clock, false, __ATOMIC_RELAXED);
}

static bool refused(const char *path, int result) {
  const char *name = NULL;
  if (result == CUPTI_HAS_A_SUBSCRIBER)
    SAY("another profiler is using CUPTI");
  else if (cuda_cupti.GetResultString(result, &name) == CUPTI_OK && name)
    SAY("%s gave %s", path, name);
  else
    SAY("%s gave error %d", path, result);
  return false;
}

static bool start_with(void *library) {
  bool whole = true;
#define F(name, ...) whole &= (cuda_cupti.name = dlsym(library, "cupti" #name)) != NULL;
  CUPTI_FUNCTIONS(F)
#undef F
  struct link_map *object;
  const char *path = dlinfo(library, RTLD_DI_LINKMAP, &object) ? "libcupti" : object->l_name;
  uint32_t version = 0;
  int result = whole ? cuda_cupti.GetVersion(&version) : CUPTI_OK;
  if (!result && (version < CUPTI_OLDEST_VERSION || version >= CUPTI_NEXT_MAJOR_VERSION))
    return SAY("%s is not CUPTI %d or %d", path, CUPTI_OLDEST_MAJOR, CUPTI_NEWEST_MAJOR), false;
  if (result || (result = cuda_cupti.Subscribe(&subscriber, on_call, NULL)))
    return refused(path, result);

  static const struct thapi_activity_source source = {THAPI_CUDA, THIS_API_BIT, .flush = cuda_flush_records};
  struct thapi_activities *activities = (result = enable()) ? NULL : thapi_activities_start(&source);
  if (!activities) {
    result ? refused(path, result) : SAY("no thread could be started to read CUPTI's records");
    disable();
    let_go(true);
    return false;
  }
  __atomic_store_n(&cuda_activities, activities, __ATOMIC_RELEASE);
  SAY("%s", path);
  return true;
}

static bool find_and_start(int driver_major) {
  const char *named = getenv("THAPI_CUPTI");
  void *library;
  if (named && *named)
    return (library = dlopen(named, RTLD_LAZY | RTLD_LOCAL)) ? start_with(library)
                                                              : (SAY("THAPI_CUPTI did not load: %s", dlerror()), false);
  int newest = driver_major < CUPTI_NEWEST_MAJOR ? driver_major : CUPTI_NEWEST_MAJOR;
  SAY(newest < CUPTI_NEWEST_MAJOR ? "libcupti was not found for this CUDA 12 driver" : "libcupti was not found");
  return cuda_search_for_cupti(newest, start_with);
}

static bool start(void) {
  const char *tool = getenv("CUDA_INJECTION64_PATH");
  int version = 0;
  if (!thapi_allows_timer(THAPI_ACTIVITY_TIMER))
    return SAY("--device-timer is events"), false;
  if (tool && *tool)
    return SAY("CUDA_INJECTION64_PATH names another tool"), false;
  if (REAL(cuDriverGetVersion)(&version) != CUDA_SUCCESS || version / 1000 < CUPTI_OLDEST_MAJOR)
    return SAY("the driver is older than CUDA %d", CUPTI_OLDEST_MAJOR), false;
  cuda_identify_devices();
  return find_and_start(version / 1000);
}

/* The holder may be waiting for the loader's lock, and a constructor that holds that one may be waiting for this. */
static bool take_lock(void) {
  bool held = false;
  for (int second = 0; !held && second < 5; second++)
    held = CUDA_LOCK(pthread_mutex_clocklock, &lock);
  return held;
}

void cuda_choose_timer(void) {
  int count;
  if (state_now() != UNDECIDED || !thapi_is_timing() || REAL(cuDeviceGetCount)(&count) != CUDA_SUCCESS || !take_lock())
    return;
  int saved_errno = errno;
  CUstreamCaptureMode mode = cuda_relax();
  if (state_now() == UNDECIDED)
    become(start() ? RECORDING : NOT_RECORDING);
  cuda_restore_mode(mode);
  pthread_mutex_unlock(&lock);
  dlerror();
  errno = saved_errno;
}

struct thapi_open_command *cuda_open_command(const char *function) {
  cuda_choose_timer();
  enum state now = state_now();
  if (now != UNDECIDED && !__atomic_load_n(&announced, __ATOMIC_RELAXED) &&
      !__atomic_exchange_n(&announced, true, __ATOMIC_RELAXED)) {
    if (now == RECORDING)
      thapi_timer_chosen(THAPI_CUDA, THAPI_ACTIVITY_TIMER, detail);
    else
      thapi_activity_unavailable(THAPI_CUDA, "%s", detail);
  }
  return now == RECORDING ? thapi_activity_begin(cuda_activities, function) : NULL;
}

bool cuda_is_using_cupti(void) { return state_now() == RECORDING; }

void cuda_flush(void (*flush)(struct thapi_activities *)) {
  if (!cuda_is_using_cupti())
    return;
  CUstreamCaptureMode mode = cuda_relax();
  flush(cuda_activities);
  cuda_restore_mode(mode);
}

static bool wait_for_records(void) {
  for (uint64_t end = thapi_now() + PATIENCE; thapi_now() < end; nanosleep(&(struct timespec){0, 1000000}, NULL)) {
    cuda_cupti.ActivityFlushAll(0);
    if (!cuda_has_buffers_out(0, UINT64_MAX))
      return true;
  }
  return false;
}

bool cuda_yield_cupti(void) {
  if (state_now() == NOT_RECORDING && !__atomic_load_n(&owns_clock, __ATOMIC_RELAXED))
    return false;
  if (!take_lock())
    return false;
  int saved_errno = errno;
  thapi_thread.inside |= THIS_API_BIT;
  enum state was = state_now();
  if (was != NOT_RECORDING) {
    SAY("%s", thapi_allows_timer(THAPI_ACTIVITY_TIMER) ? PROGRAM_PROFILES : "--device-timer is events");
    if (was == RECORDING)
      thapi_activities_refuse_commands(cuda_activities);
    become(NOT_RECORDING);
  }
  if (was == RECORDING) {
    CUstreamCaptureMode mode = cuda_relax();
    disable();
    bool is_idle = wait_for_records();
    thapi_activities_stop(cuda_activities);
    let_go(is_idle);
    cuda_restore_mode(mode);
  }
  thapi_thread.inside &= ~THIS_API_BIT;
  pthread_mutex_unlock(&lock);
  errno = saved_errno;
  return false;
}

/* CUDA cannot be used in the child of a process that has used it. */
static void leave_in_child(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  owns_clock = false;
  if (state == RECORDING)
    SAY("the process was forked from one that used CUDA"), state = NOT_RECORDING;
  announced = false;
}

__attribute__((constructor)) static void prepare(void) { pthread_atfork(NULL, NULL, leave_in_child); }
