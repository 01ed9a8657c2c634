/* Starts CUPTI, and hands it over if the program starts a profiler of its own. A process can have only one
 * subscriber, and one pair of buffer callbacks. */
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
static bool announced;
static void *subscriber;
static uint32_t version;

#define SAY(...) snprintf(detail, sizeof detail, __VA_ARGS__)

static enum state state_now(void) { return __atomic_load_n(&state, __ATOMIC_ACQUIRE); }

static void become(enum state next) {
  __atomic_store_n(&announced, false, __ATOMIC_RELAXED);
  __atomic_store_n(&state, next, __ATOMIC_RELEASE);
}

/* All atomic. NVIDIA's way to detach from a running program is for each thread that leaves a call to finalize. */
static bool detaching, detached;
static unsigned finalizers;

static void finalize_if_asked(void) {
  __atomic_fetch_add(&finalizers, 1, __ATOMIC_SEQ_CST);
  if (__atomic_load_n(&detaching, __ATOMIC_SEQ_CST) && cuda_cupti.Finalize() == CUPTI_OK)
    __atomic_store_n(&detached, true, __ATOMIC_SEQ_CST);
  __atomic_fetch_sub(&finalizers, 1, __ATOMIC_SEQ_CST);
}

static void on_call(void *user_data, int domain, uint32_t id, const struct cupti_call *call) {
  (void)user_data, (void)domain, (void)id;
  struct thapi_activities *activities = __atomic_load_n(&cuda_activities, __ATOMIC_ACQUIRE);
  if (call->site == CUPTI_CALL_ENTERS && activities && call->correlation)
    thapi_activity_correlate(activities, call->correlation, !(thapi_thread.inside & THIS_API_BIT));
  else if (call->site != CUPTI_CALL_ENTERS && __atomic_load_n(&detaching, __ATOMIC_RELAXED))
    finalize_if_asked();
}

static bool submits_work(const char *function) {
  static const char *const prefixes[] = {"cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"};
  for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
    if (!strncmp(function, prefixes[i], strlen(prefixes[i])))
      return !strstr(function, "HostFunc");
  return false;
}

/* Without its callbacks, no record could be correlated with its call. */
static int enable(void) {
  int result = CUPTI_OK, enabled = 0;
  for (uint32_t id = 1; !result && id < MOST_CALLBACKS; id++) {
    const char *function = NULL;
    bool exists = cuda_cupti.GetCallbackName(CUPTI_DRIVER_DOMAIN, id, &function) == CUPTI_OK && function;
    if (exists && submits_work(function))
      result = cuda_cupti.EnableCallback(1, subscriber, CUPTI_DRIVER_DOMAIN, id), enabled++;
  }
  if (!enabled)
    return CUPTI_UNSUPPORTED;
  result = result ? result : cuda_cupti.ActivityRegisterCallbacks(cuda_give_buffer, cuda_take_buffer);
  for (size_t i = 0; !result && i < sizeof kinds / sizeof *kinds; i++)
    result = cuda_cupti.ActivityEnable(kinds[i]);
  return result;
}

static void disable(void) {
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
    cuda_cupti.ActivityDisable(kinds[i]);
}

static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); }

/* Returns whether CUPTI is as if we had never used it. Detaching waits for the work that it has traced, which may be
 * waiting for this thread. Before 12.6 it also crashes a program that has graphs. */
static bool let_go(bool work_has_finished) {
  __atomic_store_n(&detached, false, __ATOMIC_SEQ_CST);
  if (work_has_finished && (version >= CUPTI_VERSION_12_6 || !cuda_has_graphs())) {
    CUcontext unused;
    cuda_cupti.EnableDomain(1, subscriber, CUPTI_DRIVER_DOMAIN);
    __atomic_store_n(&detaching, true, __ATOMIC_SEQ_CST);
    REAL(cuCtxGetCurrent)(&unused);
    __atomic_store_n(&detaching, false, __ATOMIC_SEQ_CST);
    for (uint64_t end = thapi_now() + PATIENCE; __atomic_load_n(&finalizers, __ATOMIC_SEQ_CST) && thapi_now() < end;)
      nap();
  }
  if (__atomic_load_n(&detached, __ATOMIC_SEQ_CST))
    return true;
  cuda_cupti.Unsubscribe(subscriber);
  return false;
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
  version = 0;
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
  cuda_read_clock();
  __atomic_store_n(&cuda_activities, activities, __ATOMIC_RELEASE);
  SAY("%s", path);
  return true;
}

static bool find_and_start(int driver_major) {
  const char *named = thapi_setting("THAPI_CUPTI");
  void *library;
  if (named && *named)
    return (library = thapi_open_privately(named)) ? start_with(library)
                                                   : (SAY("THAPI_CUPTI did not load: %s", dlerror()), false);
  int newest = driver_major < CUPTI_NEWEST_MAJOR ? driver_major : CUPTI_NEWEST_MAJOR;
  SAY(newest < CUPTI_NEWEST_MAJOR ? "libcupti was not found for this CUDA 12 driver" : "libcupti was not found");
  return cuda_search_for_cupti(newest, start_with);
}

static bool start(void) {
  /* The second is ncu's and the third nsys's. */
  static const char *const tools[] = {"CUDA_INJECTION64_PATH", "NV_NSIGHT_INJECTION_TRANSPORT_TYPE",
                                      "NSYS_PROFILING_SESSION_ID"};
  int driver = 0;
  if (!thapi_allows_timer(THAPI_ACTIVITY_TIMER))
    return SAY(THAPI_EVENTS_BY_REQUEST), false;
  for (size_t i = 0; i < sizeof tools / sizeof *tools; i++)
    if (getenv(tools[i]) && *getenv(tools[i]))
      return SAY("%s shows that another profiler is at work", tools[i]), false;
  if (REAL(cuDriverGetVersion)(&driver) != CUDA_SUCCESS || driver / 1000 < CUPTI_OLDEST_MAJOR)
    return SAY("the driver is older than CUDA %d", CUPTI_OLDEST_MAJOR), false;
  cuda_identify_devices();
  return find_and_start(driver / 1000);
}

/* The holder may be waiting for the loader's lock, and a constructor that holds that one may be waiting for this. */
static bool take_lock(void) {
  struct timespec deadline = thapi_deadline(5000000000);
  return !pthread_mutex_timedlock(&lock, &deadline);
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
  if (cuda_is_using_cupti())
    flush(cuda_activities);
}

static bool wait_for_records(void) {
  for (uint64_t end = thapi_now() + PATIENCE; thapi_now() < end; nap()) {
    cuda_cupti.ActivityFlushAll(0);
    if (!cuda_has_buffers_out(0, UINT64_MAX))
      return true;
  }
  return false;
}

static bool is_in_our_copy(void *function) {
  Dl_info ours, theirs;
  return dladdr(cuda_cupti.Finalize, &ours) && dladdr(function, &theirs) && ours.dli_fbase == theirs.dli_fbase;
}

bool cuda_yield_cupti(void *function) {
  static bool yielded;
  if (__atomic_load_n(&yielded, __ATOMIC_ACQUIRE) || !take_lock())
    return false;
  int saved_errno = errno;
  thapi_thread.inside |= THIS_API_BIT;
  enum state was = state_now();
  if (was != NOT_RECORDING) {
    SAY("%s", thapi_allows_timer(THAPI_ACTIVITY_TIMER) ? PROGRAM_PROFILES : THAPI_EVENTS_BY_REQUEST);
    if (was == RECORDING)
      thapi_activities_refuse_commands(cuda_activities);
    become(NOT_RECORDING);
  }
  if (was == RECORDING) {
    CUstreamCaptureMode mode = cuda_relax();
    disable();
    bool work_has_finished = wait_for_records();
    thapi_activities_stop(cuda_activities);
    if (!let_go(work_has_finished) && !is_in_our_copy(function))
      thapi_warn("CUPTI could not be detached, so the program's own profiler may have failed; "
                 "use --device-timer events");
    cuda_restore_mode(mode);
  }
  __atomic_store_n(&yielded, true, __ATOMIC_RELEASE);
  thapi_thread.inside &= ~THIS_API_BIT;
  pthread_mutex_unlock(&lock);
  errno = saved_errno;
  return false;
}

/* CUDA cannot be used in the child of a process that has used it. */
static void leave_in_child(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  if (state == RECORDING)
    SAY("the process was forked from one that used CUDA"), state = NOT_RECORDING;
  announced = false;
}

__attribute__((constructor)) static void prepare(void) { pthread_atfork(NULL, NULL, leave_in_child); }
