/* Handles the timers' signal. libc's sigaction refuses it, so this uses the kernel's. */
#include "timer_signal.h"

#include <errno.h>
#include <signal.h>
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
  } else {
    hand_over_sample(context, 1 + info->si_overrun);
    if (samples_left && !--samples_left)
      syscall(SYS_timer_settime, info->si_timerid, 0, &(struct itimerspec){0}, NULL);
  }
  errno = saved_errno;
}

/* Not SA_ONSTACK: the program's alternate stack may be too small for a signal that it never expected. */
void catch_timer_signal(void) {
  struct kernel_action found, ours = {handle, SA_SIGINFO | SA_RESTART | HAS_RESTORER, return_from_handler, UINT64_MAX};
  if (syscall(SYS_rt_sigaction, TIMER_SIGNAL, NULL, &found, sizeof found.mask) || found.handler == handle)
    return;
  previous = found;
  syscall(SYS_rt_sigaction, TIMER_SIGNAL, &ours, NULL, sizeof ours.mask);
}
