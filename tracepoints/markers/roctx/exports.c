/* The ROCTx symbols that are preloaded into the program. */
#include "functions.h"
#include "trampoline.h"

extern THAPI_PUBLIC struct thapi_api thapi_api_roctx;

#define FUNCTION(position, name) {#name, -1},
static const struct thapi_function functions[] = {ROCTX_FUNCTIONS(FUNCTION)};

#define BINDING(position, name) {.api = &thapi_api_roctx, .index = position},
__attribute__((used)) struct thapi_binding exported[] = {ROCTX_FUNCTIONS(BINDING)};

extern const char exported_code[] __attribute__((visibility("hidden")));

/* It has no bit: it runs no commands, so no other API is a layer above it. */
struct thapi_api thapi_api_roctx = {
    .tracer = "libthapi_roctx_tracer.so",
    .count = sizeof functions / sizeof *functions,
    .functions = functions,
    .exported_code = exported_code,
};

#define TRAMPOLINE(position, name) THAPI_EXPORTED_TRAMPOLINE(#name, "exported + " #position " * " THAPI_BINDING_SIZE)
__asm__(THAPI_TRAMPOLINES_BEGIN("exported_code") ROCTX_FUNCTIONS(TRAMPOLINE) THAPI_TRAMPOLINES_END);
