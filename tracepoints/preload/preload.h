/* The part of the tracer that every child process loads. It links nothing but libc, and does
 * nothing until the program calls a traced API.
 *
 * Each address that the program can call, an exported symbol or a pointer from a lookup, is a
 * two-instruction trampoline with a binding of its own. The first call through it finds the real
 * function and loads the API's tracer; from then on it leads straight to the wrapper. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define THAPI_PUBLIC __attribute__((visibility("default")))

/* For the preloaded libraries, whose storage exists from the start. */
#define THAPI_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

struct thapi_function {
  const char *name;
  intptr_t absent; /* what a call returns when no loaded library has the function */
};

/* One of the libraries that provide an API in this process, such as a serial stub of MPI beside the real one. Their
 * handles mean nothing to each other, so each has a copy of the tracer. */
struct thapi_implementation {
  struct thapi_api *api;
  void *core;            /* handle of the library that tells it from the others; NULL while this entry is free */
  void *library;         /* handle of its first library that was called */
  void *const *wrappers; /* NULL until the tracer is loaded */
  bool broken;           /* the tracer did not load: calls pass through */
};

enum { THAPI_MOST_IMPLEMENTATIONS = 8 };

struct thapi_api {
  const char *tracer;       /* the library with the wrappers, in the folder of this one */
  const char *identity;     /* a function that each implementation has; NULL if all libraries count as one */
  const char *leaves_alone; /* NULL, or a function that marks the libraries whose calls pass through */
  bool binds_together;      /* a first call binds all of its library's functions */
  uint32_t bit;
  uint32_t count;
  const struct thapi_function *functions; /* sorted by name */
  const char *exported_code;              /* their trampolines, in the same order */
  struct thapi_binding *exported;         /* and the bindings of those */
  void **own_calls;                       /* cache of thapi_real_function: `count` for each implementation */
  struct thapi_implementation implementations[THAPI_MOST_IMPLEMENTATIONS];
};

/* The assembly code knows this struct's size, and that target comes first. */
struct thapi_binding {
  void *target;
  void *real;
  struct thapi_api *api;
  uint32_t index;
  bool is_lazy; /* a global definition that has appeared by the first call takes the place of `real` */
};

/* No path has this id. A new thread must say where it is, since the trace may have another's region under
 * its tid: that of the program before an exec, or of a thread that has ended. */
enum { THAPI_REGION_UNWRITTEN = 2 };

/* A thread's state in runtime/polls.c. */
enum { THAPI_MOST_APIS = 8 };
struct thapi_polling {
  bool is_on; /* the last thing that it recorded was a fruitless poll */
  bool is_busy;
  uint32_t forks, tid;
  struct thapi_run *run;               /* the polls that it holds back, or NULL */
  uint64_t polled_at[THAPI_MOST_APIS]; /* the end of its last fruitless poll of each API */
};

struct thapi_thread {
  struct thapi_binding *binding;   /* of the call that is entering a wrapper; first, for the assembly */
  uint32_t inside;                 /* bits of the APIs whose runtime or tracer this thread is running */
  bool silent;                     /* its innermost call began while the recording was paused */
  bool runs_lttng;                 /* it is one of LTTng's threads, or is starting LTTng */
  bool is_forking;                 /* it has the tracers' lock and LTTng's, from our fork handler */
  uint8_t busy;                    /* not zero in our own work, which the program's malloc may mark as a region */
  uint8_t calls_until_check;       /* for room in its ring buffer */
  uint64_t region, written_region; /* the path of its open regions, and the last that the trace has */
  struct thapi_polling polling;
};

extern THAPI_PUBLIC THAPI_THREAD_LOCAL struct thapi_thread thapi_thread;

/* What to hand the program when a lookup of `name` gave `real`: `real` itself if the name is not in
 * the model, otherwise an address that traces the call. */
THAPI_PUBLIC void *thapi_intercept(struct thapi_api *api, const char *name, void *real);

/* Never NULL: a function that the runtime lacks gives one that returns its `absent` value. */
THAPI_PUBLIC void *thapi_real_function(struct thapi_implementation *implementation, uint32_t index);

/* For a tracer's constructors: the implementation that it is being loaded for. */
THAPI_PUBLIC struct thapi_implementation *thapi_loading_for(void);

/* Whether the program, or a library ahead of ours, defines the symbol: its callers then never reach us. */
THAPI_PUBLIC bool thapi_is_defined_ahead(const struct thapi_api *api, uint32_t index);

/* Whether the API's runtime links the library of another traced API that this process has called.
 * `examined` starts at zero, and makes later calls cheap. */
THAPI_PUBLIC bool thapi_links_active_api(const struct thapi_implementation *implementation, uint32_t *examined);

/* Whether a loaded object defines or imports the symbol. It only reads memory, so it suits dl_iterate_phdr. */
struct dl_phdr_info;
THAPI_PUBLIC bool thapi_object_names(const struct dl_phdr_info *object, const char *name);

/* Loads one of our tracers, and LTTng with it, and gives its `symbol`. NULL, with a warning, if that fails. */
THAPI_PUBLIC void *thapi_load(const char *library, const char *symbol);

/* NULL for an address in no object. */
struct link_map;
THAPI_PUBLIC struct link_map *thapi_object_at(const void *address);

/* Searches the libraries that were opened together with the code at `caller`. Unlike dlopen, this and the next run no
 * constructor. */
THAPI_PUBLIC void *thapi_find_local(const void *caller, const char *name);

/* A symbol of the global scope, the program's own too. It leaves dlerror as it was. */
THAPI_PUBLIC void *thapi_find_global(const char *name);

/* A function that the object itself defines. */
THAPI_PUBLIC void *thapi_own_function(const struct link_map *object, const char *name);

/* Whether the dynamic linker binds the object's calls only when they are first made. */
THAPI_PUBLIC bool thapi_is_bound_lazily(const struct link_map *object);

/* Stores into a loaded object, even in the part that the linker has made read-only. */
THAPI_PUBLIC void thapi_overwrite(void **slot, void *value);

/* Points one library's references to a function elsewhere. The library is given by an address in it. */
THAPI_PUBLIC void thapi_redirect(const void *in_library, const char *name, void *replacement);

/* dlopen of a path, after which the program still finds its own library of that soname. */
THAPI_PUBLIC void *thapi_open_privately(const char *path);

/* Gives `open` the path of a library in the tracers' folder. A sanitizer's dlopen would not follow our run path. */
THAPI_PUBLIC void *thapi_open_beside_us(const char *library, void *(*open)(const char *path));

/* For a library that must not load LTTng until it is needed: calls a function of libthapi_runtime.so, unless
 * that cannot be loaded. `use` is what goes before the call, such as `return`, or nothing. */
#define THAPI_RUNTIME_CALL(use, function, ...)                                \
  do {                                                                        \
    static void *cache;                                                       \
    __typeof__(function) *loaded = thapi_runtime_function(#function, &cache); \
    if (loaded)                                                               \
      use loaded(__VA_ARGS__);                                                \
  } while (0)
THAPI_PUBLIC void *thapi_runtime_function(const char *name, void **cache);

/* Runs our own work on a large stack, since the program's may be tiny. The thread is not cancelled meanwhile, and runs
 * none of the program's signal handlers. */
THAPI_PUBLIC void thapi_on_own_stack(void (*run)(void *), void *argument);
THAPI_PUBLIC void thapi_add_handled_signals(sigset_t *signals);

/* Starts a detached thread that takes none of the program's signals, and does not keep the process alive. */
THAPI_PUBLIC bool thapi_start_thread(void *(*run)(void *), void *argument);

/* pthread_key_create, for a key that leaves the low numbers to the program. */
THAPI_PUBLIC int thapi_create_key(pthread_key_t *key, void (*destructor)(void *));

/* getenv, except that iprof's settings keep the values that the process began with. */
THAPI_PUBLIC char *thapi_setting(const char *name);

/* This process's rank in the job, or its nearest ancestor's. NULL outside a job, and in a spawned process. */
THAPI_PUBLIC const char *thapi_rank(void);

/* Whether MPI_Comm_spawn started this process, or an ancestor, during the recording. */
THAPI_PUBLIC bool thapi_was_spawned(void);

/* What LTTng has lacked in this process, and the cure. NULL if nothing. */
extern THAPI_PUBLIC const char *thapi_shortage;

/* Set once our fork handlers call LTTng's. */
extern THAPI_PUBLIC bool thapi_handles_forks;

/* Called under the loader's lock for each library that is opened from now on. */
extern THAPI_PUBLIC void (*thapi_on_new_library)(const char *path);

/* Rises after each library that is loaded, and after each dlclose. */
extern THAPI_PUBLIC unsigned thapi_library_changes;

/* Set as the process exits, before LTTng stops taking its events. */
extern THAPI_PUBLIC bool thapi_is_ending;

/* Called by _exit, perhaps in a signal handler or after vfork. */
extern THAPI_PUBLIC void (*thapi_before_exit)(void);

/* Leaves a line for iprof to show after the run. The program's own stderr is not ours to use. */
THAPI_PUBLIC void thapi_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));
