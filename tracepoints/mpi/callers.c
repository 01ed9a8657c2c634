/* Tells the program's calls from those of the library, its Fortran bindings and PMPI tools. */
#include "tracer.h"

#define SYMBOL_COUNT (sizeof thapi_symbols / sizeof *thapi_symbols)

__thread struct fortran_call *in_fortran;

/* A tool in a shared library runs inside our wrapper. One that is linked into the program runs ahead of it,
 * so the functions that it defines reach us only by their profiling names. */
static bool has_tool, tool_defines[SYMBOL_COUNT];

static const char *name_of(uint32_t symbol) { return THIS_API->functions[symbol].name; }

static bool is_profiling_name(uint32_t symbol) { return name_of(symbol)[0] == 'P' || name_of(symbol)[0] == 'p'; }

__attribute__((constructor)) static void find_tool(void) {
  for (uint32_t symbol = 0; symbol < SYMBOL_COUNT; symbol++)
    if (!is_profiling_name(symbol) && thapi_is_defined_ahead(THIS_API, symbol))
      has_tool = tool_defines[thapi_symbols[symbol].function] = true;
}

bool is_tools_own_call(void) {
  uint32_t symbol = thapi_thread.binding->index;
  return has_tool && is_profiling_name(symbol) && !tool_defines[thapi_symbols[symbol].function];
}

/* A binding is free to use the large-count form of its function, or the other. */
static bool is_same_operation(uint32_t one, uint32_t other) {
  if (one == other)
    return true;
  const char *a = name_of(one), *b = name_of(other);
  while (*a && *a == *b)
    a++, b++;
  return (!*a && !strcmp(b, "_c")) || (!*b && !strcmp(a, "_c"));
}

bool is_programs_call(const void *caller) {
  struct fortran_call *fortran = in_fortran;
  if (!fortran)
    return !is_in_library(caller) && !is_tools_own_call();
  if (fortran->recorded || !is_same_operation(fortran->function, thapi_symbols[thapi_thread.binding->index].function))
    return false;
  return fortran->recorded = true;
}
