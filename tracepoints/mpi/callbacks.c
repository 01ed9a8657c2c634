/* Wraps the program's reduction operators and error handlers. They have no user data to carry a closure, so each
 * gets one of a fixed set of our functions. They take only integers and pointers, seven at most. */
#include "tracer.h"

#define PARAMETERS void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h
#define ARGUMENTS a, b, c, d, e, f, g, h
typedef intptr_t (*callback)(PARAMETERS);

#define SLOTS 256
static void *functions[SLOTS];
static bool handles_errors[SLOTS];

__thread unsigned errors_handled;
__thread bool mutes_errors;

/* An error handler that throws or jumps out leaves the thread outside of MPI, which is where it then is. */
__attribute__((noinline)) static intptr_t run(PARAMETERS, int slot) {
  if (mutes_errors && handles_errors[slot])
    return 0;
  struct fortran_call *fortran = in_fortran;
  in_fortran = NULL;
  errors_handled += handles_errors[slot];
  uint32_t inside = thapi_return_to_program();
  intptr_t result = ((callback)functions[slot])(ARGUMENTS);
  thapi_thread.inside = inside;
  in_fortran = fortran;
  return result;
}

/* clang-format off */
#define SIXTEEN(X, high)                                                                                     \
  X(high##0) X(high##1) X(high##2) X(high##3) X(high##4) X(high##5) X(high##6) X(high##7) X(high##8) X(high##9) \
  X(high##a) X(high##b) X(high##c) X(high##d) X(high##e) X(high##f)
#define EVERY_SLOT(X)                                                                                        \
  SIXTEEN(X, 0x0) SIXTEEN(X, 0x1) SIXTEEN(X, 0x2) SIXTEEN(X, 0x3) SIXTEEN(X, 0x4) SIXTEEN(X, 0x5) SIXTEEN(X, 0x6) \
  SIXTEEN(X, 0x7) SIXTEEN(X, 0x8) SIXTEEN(X, 0x9) SIXTEEN(X, 0xa) SIXTEEN(X, 0xb) SIXTEEN(X, 0xc) SIXTEEN(X, 0xd) \
  SIXTEEN(X, 0xe) SIXTEEN(X, 0xf)
/* clang-format on */

#define DEFINE(slot) \
  static intptr_t run_##slot(PARAMETERS) { return run(ARGUMENTS, slot); }
EVERY_SLOT(DEFINE)
#define LIST(slot) run_##slot,
static const callback ours[SLOTS] = {EVERY_SLOT(LIST)};

static void *stand_in_for(void *function, bool is_error_handler) {
  /* Predefined functions may be small numbers, or be recognised by their address. */
  if (!abi.known || (uintptr_t)function < 4096 || is_in_library(function))
    return function;
  for (int slot = 0; slot < SLOTS; slot++) {
    void *held = NULL;
    if (__atomic_compare_exchange_n(&functions[slot], &held, function, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE) ||
        held == function) {
      handles_errors[slot] |= is_error_handler;
      return ours[slot];
    }
  }
  static bool warned;
  if (!__atomic_test_and_set(&warned, __ATOMIC_RELAXED))
    thapi_warn("a process gave MPI over %d callbacks; MPI calls from the later ones were not recorded", SLOTS);
  return function;
}

void *as_callback(void *function) { return stand_in_for(function, false); }

void *as_error_handler(void *function) { return stand_in_for(function, true); }
