/* Finding a function among the libraries that the program has loaded. None of these loads anything,
 * and none returns one of our own trampolines. */
#pragma once

#include "preload.h"

/* libc's dlsym, which ours hides. */
typedef void *(*dlsym_function)(void *, const char *);
dlsym_function real_dlsym(void);

/* What the symbol would be for everyone if we were not preloaded. On failure, dlerror says so. */
void *find_global(const char *name);

/* Searches the library that holds `address`, and those that it links. */
void *find_beside(const void *address, const char *name);

/* Searches each loaded library in turn, for a definition other than `unwanted`. */
void *find_in_any_library(const char *name, const void *unwanted);

void *find_anywhere(const struct thapi_api *api, uint32_t index);

/* A handle of the library that holds `address`. It is never closed, so the library stays mapped. */
void *keep_loaded(const void *address);

bool in_main_program(const void *address);

void *exported_trampoline(const struct thapi_api *api, uint32_t index);

/* Does for the libraries opened since the last call what start-up did for the first ones. In weak.c. */
void restore_weak_references(void);

/* Whether it is the address of a symbol that we export, for any API. In lookup.c. */
bool is_exported(const void *address);

/* dlopen, for a library that brings LTTng with it. In wrappers.c. */
void *open_with_lttng(const char *path);

/* What dlsym(RTLD_NEXT) would give `caller`. NULL unless that dlopen is under way and the answer is sure. */
void *find_next_during_load(const char *name, const void *caller);

/* Before LTTng is loaded, since the first call may come from a constructor that runs ahead of descriptors.c's. */
void find_next_descriptor_functions(void);
