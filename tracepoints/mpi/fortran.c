/* Traces the Fortran bindings. Most convert their arguments and call the C function, by either of its names: that
 * one call is recorded, with C's arguments, and the binding's other calls are not. A binding that does not call it
 * is recorded through the same C wrapper, with zeros for arguments. */
#include <fnmatch.h>

#include "tracer.h"

typedef intptr_t (*any_function)(FORTRAN_PARAMETERS);
#define SPREAD(x) x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9], x[10], x[11], x[12], x[13], x[14], x[15]

extern void *const thapi_wrappers[];

struct call {
  struct fortran_call state; /* first, so that in_fortran leads here */
  any_function binding;
  void *arguments[16];
  bool has_run;
  intptr_t returned;
};

/* Those that MPICH or Open MPI implement without the C function of the same name. */
static const struct {
  const char *pattern;
  uint8_t callbacks; /* how many of the first arguments: an error handler, or a key's two functions */
} own_implementations[] = {
    {"MPI_*_create_keyval", 2},
    {"MPI_Keyval_create", 2},
    {"MPI_*_create_errhandler", 1},
    {"MPI_Errhandler_create", 1},
    {"MPI_*_[gs]et_attr", 0},
    {"MPI_Attr_[gp][eu]t", 0},
    {"MPI_Aint_*", 0},
    {"MPI_Type_match_size", 0},
    {"MPI_Address", 0},
    {"MPI_Errhandler_[gs]et", 0},
    {"MPI_Type_[lu]b", 0},
    {"MPI_Type_extent", 0},
    {"MPI_Type_hindexed", 0},
    {"MPI_Type_hvector", 0},
    {"MPI_Type_struct", 0},
};

static struct {
  bool has_own_implementation;
  uint8_t callbacks;
} traits[sizeof thapi_symbols / sizeof *thapi_symbols];

__attribute__((constructor)) static void find_traits(void) {
  for (uint32_t symbol = 0; symbol < THIS_API->count; symbol++) {
    if (thapi_symbols[symbol].function != symbol)
      continue;
    for (size_t i = 0; i < sizeof own_implementations / sizeof *own_implementations; i++)
      if (!fnmatch(own_implementations[i].pattern, THIS_API->functions[symbol].name, 0)) {
        traits[symbol].has_own_implementation = true;
        traits[symbol].callbacks = own_implementations[i].callbacks;
      }
  }
}

static void run(struct call *call) {
  call->returned = call->binding(SPREAD(call->arguments));
  call->has_run = true;
}

/* IERROR follows C's parameters, of which Fortran lacks argc and argv. mpi_f08 may leave it out. */
static intptr_t result_of(const struct call *call) {
  uint32_t function = call->state.function, position = thapi_symbols[function].parameter_count;
  if (function == index_of_MPI_Aint_add || function == index_of_MPI_Aint_diff)
    return call->returned;
  if (function == index_of_MPI_Init || function == index_of_MPI_Init_thread || function == index_of_MPI_Info_create_env)
    position -= 2;
  const int *error = abi.known ? call->arguments[position] : NULL;
  return error ? *error : 0;
}

/* Stands in for the C function. */
static intptr_t run_and_report(void) {
  struct call *call = (struct call *)in_fortran;
  if (!call->has_run)
    run(call);
  return result_of(call);
}

static void record_without_arguments(struct call *call) {
  static void *const zeros[16];
  struct thapi_binding binding = {.real = run_and_report, .api = THIS_API, .index = call->state.function};
  call->state.lacks_arguments = true;
  thapi_thread.binding = &binding;
  ((any_function)thapi_wrappers[binding.index])(SPREAD(zeros));
}

intptr_t fortran_call(FORTRAN_PARAMETERS) {
  const struct thapi_binding *binding = thapi_thread.binding;
  struct call call = {.state.function = thapi_symbols[binding->index].function,
                      .binding = binding->real,
                      .arguments = {a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p}};
  if (in_fortran || thapi_thread.inside & THIS_API_BIT)
    return call.binding(SPREAD(call.arguments));

  call.state.recorded = is_tools_own_call();
  in_fortran = &call.state;
  int callbacks = traits[call.state.function].callbacks;
  for (int position = 0; position < callbacks; position++)
    call.arguments[position] = (callbacks == 1 ? as_error_handler : as_callback)(call.arguments[position]);
  if (call.state.recorded || (abi.known && !traits[call.state.function].has_own_implementation))
    run(&call);
  /* If it has run, it returned early: with nothing to wait for, say. */
  if (!call.state.recorded)
    record_without_arguments(&call);
  in_fortran = NULL;
  return call.returned;
}
