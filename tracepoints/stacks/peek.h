/* Reads memory that may not be there, without a fault and without a descriptor. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SMALLEST_PAGE = 4096 };

/* The kernel copies the new mask before it refuses the invalid request. Changes errno. */
static inline bool is_page_readable(uintptr_t address) {
  uintptr_t page = address / SMALLEST_PAGE * SMALLEST_PAGE;
  return page && syscall(SYS_rt_sigprocmask, -1, page, NULL, sizeof(uint64_t)) && errno == EINVAL;
}

/* A sanitizer in the program would replace memcpy, and report a read across its red zones. */
__attribute__((no_sanitize("address"))) static inline void copy_unchecked(char *to, const char *from, size_t size) {
  typedef uint64_t word __attribute__((aligned(1), may_alias));
  size_t done = 0;
  for (; size - done >= sizeof(word); done += sizeof(word))
    *(word *)(to + done) = *(const volatile word *)(from + done);
  for (; done < size; done++)
    to[done] = ((const volatile char *)from)[done];
}
