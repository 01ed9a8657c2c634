/* What the files of the preloaded library share. None of the searches loads anything, and none returns one of our own
 * trampolines. */
#pragma once

#include "elf/objects.h"

/* ---- libraries.c */

/* libc's dlsym, which ours hides. */
typedef void *(*dlsym_function)(void *, const char *);
dlsym_function real_dlsym(void);

/* What the symbol would be for everyone if we were not preloaded. On failure, dlerror says so. */
void *find_global(const char *name);

/* The same, for a reference that asks for this version, or with NULL for none. */
void *find_global_version(const char *name, const char *version);

/* Searches the library that holds `address`, and those that it links. */
void *find_beside(const void *address, const char *name);

/* Searches each loaded library in turn, for a function. */
void *find_in_any_library(const char *name);

/* A handle of the library that holds `address`. It is never closed, so the library stays mapped. */
void *keep_loaded(const void *address);

bool in_main_program(const void *address);

/* ---- trampolines.c */

/* The API that has a function of this name, if any. */
struct thapi_api *api_with(const char *name, uint32_t *index);

void *exported_trampoline(const struct thapi_api *api, uint32_t index);

/* Whether it is the address of a symbol that we export, for any API. */
bool is_exported(const void *address);

/* An address that traces calls to `real`. A variable that merely has the function's name is returned as it is. */
void *trampoline_for(struct thapi_api *api, uint32_t index, void *real);

/* For a call that is bound lazily: a global definition that appears before the first call takes the place of `real`. */
void *lazy_trampoline_for(struct thapi_api *api, uint32_t index, void *real);

/* NULL for an address that is none of the API's trampolines. */
struct thapi_binding *binding_of(const struct thapi_api *api, const char *trampoline);

/* ---- implementations.c */

/* The one that has this function. NULL, with a warning, if the process has too many. */
struct thapi_implementation *implementation_of(struct thapi_api *api, void *real);

/* ---- load.c */

/* Loads the tracer for it, if need be. NULL if that cannot be done. */
void *const *wrappers_of(struct thapi_implementation *implementation);

/* Whether this thread is loading a tracer, and whether any thread is. */
bool is_loading_here(void);
bool is_loading(void);

/* In a forked child. If another thread was loading a tracer, the child must not touch it. */
void abandon_parents_loads(void);

/* ---- rebind.c */

/* Corrects the references of the objects that have been loaded since the last call, if there are any. */
bool bind_new_objects(void);

/* The same, when one of them has announced that its constructors are about to run. */
void bind_before_constructors(void);

/* Says whether this thread's next dlopen has RTLD_DEEPBIND. */
void expect_deep_binding(bool is_deep);

/* Under the loader's lock: the library whose dlopen loaded the object, or else the object itself. */
const struct link_map *opened_with(const struct link_map *object);

bool is_rebound(const struct link_map *object);
bool is_bound_deeply(const struct link_map *object);
bool was_loaded_at_start(const struct link_map *object);

/* ---- start.c */

/* Prepares the process, once. Whatever comes first calls it. */
void start_process(void);
bool has_started(void);
void start_if_built_for_gprof(void);

/* ---- lttng/replacements.c */

/* What the object is to call in place of the function `name`, if that concerns LTTng. */
void *replacement_for_lttng(const struct link_map *object, const char *name);

/* ---- exit.c */

/* Has the object's destructors run after all of the program's. */
void postpone_destructors(const struct link_map *object);
void prepare_exit(void);

/* For a child that has inherited a half-started LTTng. */
void forget_destructors(void);

/* ---- threads.c */

/* pthread_create, for a detached thread that does not keep the process alive. */
int create_own_thread(pthread_t *thread, size_t stack_size, void *(*run)(void *), void *argument);
void prepare_threads(void);

/* ---- forks.c */

/* Other threads' forks wait meanwhile. These nest. */
void hold_forks(void);
void release_forks(void);

/* The same, with more patience for a fork that has begun, whose child would otherwise run untraced. */
void hold_forks_for_long(void);

/* Before the program's own dlopen or dlclose. */
void await_forks(void);

/* Whether this process was forked during another thread's work in the dynamic linker, and so can call neither dlopen
 * nor dl_iterate_phdr. The second also says that calls are missing. */
bool is_loader_stuck(void);
bool gives_up_on_loader(void);

void prepare_forks(void);

/* ---- dlerror.c */

/* Around our own use of the dynamic linker, which clears the message that the program has yet to read. */
char *take_dlerror(void);
void put_back_dlerror(char *message);

/* The program is using the dynamic linker itself. */
void forget_dlerror(void);

/* ---- soname.c */

/* The program is about to open this file. */
void reveal_soname(const char *path, int flags);

/* ---- lttng/wrappers.c */

/* Before LTTng is loaded. */
void wake_wrappers(void);

/* What dlsym(RTLD_NEXT) would give `caller`. NULL unless a tracer is being loaded and the answer is sure. */
void *find_next_during_load(const char *name, const void *caller);

/* ---- lttng/descriptors.c */

/* Before LTTng is loaded, since the first call may come from a constructor that runs ahead of descriptors.c's. */
void find_next_descriptor_functions(void);

/* For good. */
void disconnect_lttng(void);
