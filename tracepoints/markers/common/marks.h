/* The code that the NVTX, ROCTx and ITT libraries share. Each links its own copy. None of it changes errno. */
#pragma once

#include "regions.h"

/* ---- names.c. These load the runtime. A row is `domain:name`, or the bare name if the domain is NULL. */

int open_region(enum thapi_backend, uintptr_t key, const char *domain, const char *name);
int close_region(enum thapi_backend, uintptr_t key);
uint64_t begin_range(enum thapi_backend, const char *domain, const char *name);
void end_range(uint64_t id);
void mark(enum thapi_backend, const char *domain, const char *name);

/* ---- tables.c. These do not. */

/* Texts that live as long as the process, each with a record. Zero `root` to begin with. */
struct texts {
  void *root;
  size_t record_size;
  void (*prepare)(void *record, const char *text); /* once for a text, before any thread sees it; or NULL */
};

struct text {
  const char *text;
  _Alignas(max_align_t) char record[];
};

/* The same for equal texts. NULL for a NULL text, or without memory. */
struct text *intern(struct texts *, const char *text);

/* Open ranges, under whatever the API knows them by. Those with equal keys form a stack. */
struct range_key {
  uint64_t kind, owner, id[3];
};

void remember_range(struct range_key, uint64_t id);
bool has_range(struct range_key);

/* Zero if there is none. */
uint64_t take_range(struct range_key);
