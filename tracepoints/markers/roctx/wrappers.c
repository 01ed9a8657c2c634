/* Records ROCTx ranges and marks as regions. Each call also goes to the real library, outside the range, and the
 * program gets that library's result. */
#include <dlfcn.h>

#include "functions.h"
#include "marks.h"

/* One ROCTx library may forward to the other. */
static __thread bool inside;

static void restore(bool *was_inside) { inside = *was_inside; }

#define ENTER(name)                                             \
  __typeof__(traced_##name) *real = thapi_thread.binding->real; \
  __attribute__((cleanup(restore))) bool nested = inside;       \
  inside = true

struct known_function {
  void *address, *library;
};

/* Each library counts its own ids. dladdr is slow, hence `known`. */
static struct range_key key_of(uint64_t id, void *real, struct known_function *known) {
  if (known->address != real) {
    Dl_info info;
    *known = (struct known_function){real, dladdr(real, &info) ? info.dli_fbase : NULL};
  }
  return (struct range_key){.owner = (uintptr_t)known->library, .id = {id}};
}

static void traced_roctxMarkA(const char *message) {
  ENTER(roctxMarkA);
  real(message);
  if (!nested)
    mark(THAPI_ROCTX, NULL, message);
}

static int traced_roctxRangePushA(const char *message) {
  ENTER(roctxRangePushA);
  int level = real(message);
  if (!nested)
    open_region(THAPI_ROCTX, 0, NULL, message);
  return level;
}

static int traced_roctxRangePop(void) {
  ENTER(roctxRangePop);
  if (!nested)
    close_region(THAPI_ROCTX, 0);
  return real();
}

static uint64_t traced_roctxRangeStartA(const char *message) {
  static __thread struct known_function known;
  ENTER(roctxRangeStartA);
  uint64_t id = real(message);
  if (!nested) {
    struct range_key key = key_of(id, real, &known);
    remember_range(key, begin_range(THAPI_ROCTX, NULL, message));
  }
  return id;
}

static void traced_roctxRangeStop(uint64_t id) {
  static __thread struct known_function known;
  ENTER(roctxRangeStop);
  if (!nested)
    end_range(take_range(key_of(id, real, &known)));
  real(id);
}

static int traced_roctxProfilerPause(uint64_t thread) {
  ENTER(roctxProfilerPause);
  THAPI_RUNTIME_CALL(, thapi_vendor_switch, false);
  return real(thread);
}

static int traced_roctxProfilerResume(uint64_t thread) {
  ENTER(roctxProfilerResume);
  int result = real(thread);
  THAPI_RUNTIME_CALL(, thapi_vendor_switch, true);
  return result;
}

#define WRAPPER(position, name) traced_##name,
THAPI_PUBLIC void *const thapi_wrappers[] = {ROCTX_FUNCTIONS(WRAPPER)};
