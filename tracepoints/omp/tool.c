/* The initializer and finalizer that an OpenMP runtime gets from our tool. */
#include "tracer.h"

static int initialize(function_lookup lookup, int initial_device_num, tool_data *data) {
  (void)initial_device_num, (void)data;
  callback_setter set = (callback_setter)lookup("ompt_set_callback");
  if (!set)
    return 0;
  register_target_callbacks(set);
  /* These come at every barrier and lock, so the other modes do not even ask for them. */
  if (records_call(ompt_callback_parallel))
    register_host_callbacks(set, lookup);
  return 1;
}

static void finalize(tool_data *data) { (void)data; }

THAPI_PUBLIC struct tool thapi_omp_tool = {initialize, finalize, {0}};

__attribute__((constructor)) static void start(void) { start_scopes(); }
