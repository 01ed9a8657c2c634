/* Keeps our own calls out of the program's hipGetLastError.
 *
 * Up to ROCm 6 every call overwrites the thread's last error, even with success. Our calls come just
 * before one of the program's, which overwrites what they leave, or just after one that succeeded, so
 * it is enough to leave success. From ROCm 7 an error stays until it is read. A failure of ours then
 * has to be read away, and since no call sets an error, the one that it displaced is kept here. */
#include "tracer.h"

static __thread hipError_t displaced;

hipError_t hip_save_error(void) { return REAL(hipPeekAtLastError)(); }

static void succeed(void) { hip_current_device(); }

void hip_restore_error(hipError_t saved) {
  succeed();
  hipError_t left = REAL(hipPeekAtLastError)();
  if (left == hipSuccess)
    return;
  if (left != saved) {
    REAL(hipGetLastError)();
    if (saved != hipSuccess)
      displaced = saved;
  }
  succeed(); /* for hipExtGetLastError, which keeps the old rule */
}

hipError_t hip_last_error(hipError_t result, bool clear) {
  if (result == hipSuccess)
    result = displaced;
  if (clear)
    displaced = hipSuccess;
  return result;
}
