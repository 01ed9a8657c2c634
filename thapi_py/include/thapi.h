/* Regions and pauses for programs that iprof may trace. Untraced, these do nothing.
 * Compile with `-I$(thapi include-dir)`. There is no library to link, but for -ldl before glibc 2.34. */
#ifndef THAPI_H
#define THAPI_H

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

/* Copies the address of iprof's function of that name, if it is there, to `function`. */
static inline int thapi_find_(const char *name, void **cache, void *function) {
  void *found = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (!found) {
    found = dlsym(dlopen(0, RTLD_LAZY), name);
    if (!found) {
      dlerror();
      found = cache;
    }
    __atomic_store_n(cache, found, __ATOMIC_RELAXED);
  }
  memcpy(function, &found, sizeof found);
  return found != cache;
}

static inline void thapi_switch_(int on) {
  static void *cache;
  void (*function)(int);
  if (thapi_find_("thapi_user_switch", &cache, &function))
    function(on);
}

/* Resumes the recording of this process. */
static inline void thapi_start(void) { thapi_switch_(1); }

/* Pauses it. */
static inline void thapi_stop(void) { thapi_switch_(0); }

/* Opens a region on this thread. The name is copied. */
static inline void thapi_region_push(const char *name) {
  static void *cache;
  void (*function)(uintptr_t, const char *);
  if (thapi_find_("thapi_user_push", &cache, &function))
    function(0, name);
}

/* Closes the one that this thread opened last. */
static inline void thapi_region_pop(void) {
  static void *cache;
  void (*function)(uintptr_t);
  if (thapi_find_("thapi_user_pop", &cache, &function))
    function(0);
}

#endif
