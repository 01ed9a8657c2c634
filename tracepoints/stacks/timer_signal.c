/* Handles the timers' signal. libc's sigaction refuses it, so this uses the kernel's. */
#include "timer_signal.h"

#include <errno.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "slots.h"

struct kernel_action {
  void (*handler)(int, siginfo_t *, void *);
  unsigned long flags;
  void (*restorer)(void);
  uint64_t mask;
};

#if defined(__x86_64__)
/* Unwinders know a signal frame by these very bytes, if the byte before them is in no function. */
__asm__(".text\n"
        "nop\n"
        "return_from_handler:\n"
        "movq $15, %rax\n"
        "syscall\n");
extern void return_from_handler(void) __attribute__((visibility("hidden")));
enum { HAS_RESTORER = 0x04000000 };
#else
#define return_from_handler NULL
enum { HAS_RESTORER = 0 };
#endif

static struct kernel_action previous;

THAPI_THREAD_LOCAL unsigned samples_left;

static void pass_on(int number, siginfo_t *info, ucontext_t *context) {
  if (previous.flags & SA_SIGINFO) {
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &context->uc_sigmask, NULL, sizeof previous.mask);
    previous.handler(number, info, context);
  } else if (!previous.handler) { /* the default, which ends the process */
    syscall(SYS_rt_sigaction, number, &previous, NULL, sizeof previous.mask);
    syscall(SYS_tgkill, getpid(), syscall(SYS_gettid), number);
  }
}

static void handle(int number, siginfo_t *info, void *context) {
  int saved_errno = errno;
  if (info->si_code != SI_TIMER) {
    pass_on(number, info, context);
  } else if (hand_over_sample(context, 1 + info->si_overrun) && samples_left && !--samples_left) {
    syscall(SYS_timer_settime, info->si_timerid, 0, &(struct itimerspec){0}, NULL);
  }
  errno = saved_errno;
}

/* A coroutine's stack, as in Go, may have no room for a signal, and then the thread has an alternate stack. */
static unsigned long on_alternate_stack = SA_ONSTACK;

void catch_timer_signal(void) {
  unsigned long flags = SA_SIGINFO | SA_RESTART | HAS_RESTORER | __atomic_load_n(&on_alternate_stack, __ATOMIC_RELAXED);
  struct kernel_action found, ours = {handle, flags, return_from_handler, UINT64_MAX};
  if (syscall(SYS_rt_sigaction, TIMER_SIGNAL, NULL, &found, sizeof found.mask))
    return;
  if (found.handler != handle)
    previous = found;
  if (found.handler != handle || found.flags != flags)
    syscall(SYS_rt_sigaction, TIMER_SIGNAL, &ours, NULL, sizeof ours.mask);
}

bool avoid_if_unsafe(const stack_t *alternate) {
  enum { USUAL_FRAME = 4096, HANDLER_NEEDS = 4096, CALLERS_FRAMES = 65536, KERNELS_FRAME = 51 /* AT_MINSIGSTKSZ */ };
  int saved_errno = errno;
  size_t frame = getauxval(KERNELS_FRAME);
  errno = saved_errno;
  bool is_small = alternate->ss_size < (frame ? frame : USUAL_FRAME) + HANDLER_NEEDS;
  bool is_local = (uintptr_t)alternate->ss_sp - (uintptr_t)__builtin_frame_address(0) < CALLERS_FRAMES;
  if (alternate->ss_flags & SS_DISABLE || !(is_small || is_local))
    return false;
  return __atomic_exchange_n(&on_alternate_stack, 0, __ATOMIC_RELAXED);
}
