/* Assembly text for trampolines. Each puts its binding's address in a scratch register and jumps to
 * thapi_dispatch, so the arguments stay untouched whatever the signature. */
#pragma once

#include "preload.h"

#define THAPI_BINDING_SIZE "32"
_Static_assert(sizeof(struct thapi_binding) == 32, "update THAPI_BINDING_SIZE");

#define THAPI_TRAMPOLINE_SIZE 16

#if defined(__x86_64__)
#define THAPI_TRAMPOLINE(binding)        \
  "lea " binding "(%rip), %r11\n"        \
  "jmp *thapi_dispatch@GOTPCREL(%rip)\n" \
  ".balign 16\n"
#elif defined(__aarch64__)
/* x16 and x17 belong to the PLT code that lies between here and thapi_dispatch. */
#define THAPI_TRAMPOLINE(binding)   \
  "adrp x9, " binding "\n"          \
  "add x9, x9, :lo12:" binding "\n" \
  "b thapi_dispatch\n"              \
  ".balign 16\n"
#else
#error "the tracer supports x86-64 and AArch64"
#endif

#define THAPI_TRAMPOLINES_BEGIN(label) ".pushsection .text\n.balign 16\n" label ":\n"
#define THAPI_TRAMPOLINES_END ".popsection\n"

#define THAPI_EXPORTED_TRAMPOLINE(name, binding) \
  ".globl " name "\n.type " name ", %function\n" name ":\n" THAPI_TRAMPOLINE(binding) ".size " name ", 16\n"
