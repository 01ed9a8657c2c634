/* Times each enqueued command, exactly once.
 *
 * The driver's completion callback writes most timings, so a crash loses little. But it may run after
 * the program has seen the command finish, and has exited. So we also look for finished commands
 * whenever the program has waited, and at exit. Whoever comes first writes the timing, under the lock:
 * the other then finds it either unwritten or whole. */
#include "probes.h"

#include "lttng_ust_opencl_profiling.h"

#include <pthread.h>

struct opencl_command {
  uint64_t id;
  cl_event event; /* we own one reference while the command is in its queue's list */
  struct opencl_queue *queue;
  struct opencl_command *previous, *next;
  unsigned holders; /* threads that are using the event; the command stays listed for them */
  bool written, listed, callback_due;
};

/* The queues that have listed commands, the latest first. Under the lock, but for a test of whether there are any. */
static struct opencl_queue *busy;

bool opencl_is_timing(void) { return lttng_ust_tracepoint_enabled(lttng_ust_opencl_profiling, event_profiling); }

/* Under the lock. */
static void append(struct opencl_command *command) {
  struct opencl_queue *queue = command->queue;
  if (!queue->first) {
    if ((queue->next = busy))
      busy->link = &queue->next;
    __atomic_store_n(queue->link = &busy, queue, __ATOMIC_RELAXED);
  }
  command->previous = queue->last;
  *(queue->last ? &queue->last->next : &queue->first) = command;
  queue->last = command;
  command->listed = true;
}

/* Under the lock. */
static void unlist(struct opencl_command *command) {
  struct opencl_queue *queue = command->queue;
  *(command->previous ? &command->previous->next : &queue->first) = command->next;
  *(command->next ? &command->next->previous : &queue->last) = command->previous;
  command->listed = false;
  if (!queue->first) {
    __atomic_store_n(queue->link, queue->next, __ATOMIC_RELAXED);
    if (queue->next)
      queue->next->link = queue->link;
  }
}

/* Under the lock, which it releases. Frees whatever nobody needs any more. */
static void settle_and_unlock(struct opencl_command *command) {
  cl_event finished = NULL;
  if (command->listed && command->written && !command->holders) {
    unlist(command);
    finished = command->event;
  }
  if (!command->listed && !command->callback_due)
    free(command);
  thapi_unlock();
  if (finished)
    REAL(clReleaseEvent)(finished);
}

/* Returns with the lock held. */
static void write_timing_and_lock(struct opencl_command *command, cl_int status) {
  static const cl_profiling_info moments[] = {CL_PROFILING_COMMAND_QUEUED, CL_PROFILING_COMMAND_SUBMIT,
                                              CL_PROFILING_COMMAND_START, CL_PROFILING_COMMAND_END};
  cl_int statuses[4];
  cl_ulong times[4] = {0};
  for (int i = 0; i < 4; i++)
    statuses[i] = REAL(clGetEventProfilingInfo)(command->event, moments[i], sizeof *times, &times[i], NULL);
  thapi_lock();
  if (!command->written && !thapi_is_silent_id(command->id))
    THAPI_WRITE(lttng_ust_opencl_profiling, event_profiling_results, command->event, status, statuses, times,
                command->id);
  command->written = true;
}

/* The driver keeps the event alive until this returns. */
static void on_complete(cl_event event, cl_int status, void *data) {
  (void)event;
  struct opencl_command *command = data;
  uint32_t inside = thapi_thread.inside;
  thapi_thread.inside |= THIS_API_BIT;
  write_timing_and_lock(command, status);
  command->callback_due = false;
  settle_and_unlock(command);
  thapi_thread.inside = inside;
}

static struct opencl_command *hold(struct opencl_command *command) {
  if (command)
    command->holders++;
  return command;
}

static struct opencl_command *first_of(const struct opencl_queue *queue) { return queue ? queue->first : NULL; }

/* The command that is held keeps its queue among the busy, and so keeps our place there. */
static void collect(bool past_running) {
  if (!__atomic_load_n(&busy, __ATOMIC_RELAXED))
    return;
  thapi_lock();
  struct opencl_command *command = hold(first_of(busy));
  thapi_unlock();
  while (command) {
    cl_int status = CL_COMPLETE + 1;
    REAL(clGetEventInfo)(command->event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    if (status <= CL_COMPLETE)
      write_timing_and_lock(command, status);
    else
      thapi_lock();
    bool stays = command->next && (command->written || past_running);
    struct opencl_command *next = hold(stays ? command->next : first_of(command->queue->next));
    command->holders--;
    settle_and_unlock(command);
    command = next;
  }
}

/* Stopping at each queue's first running command keeps a wait's cost independent of the backlog. */
void opencl_collect(void) { collect(false); }

static void collect_at_exit(void) {
  /* A signal handler that calls exit may have interrupted the driver, or us, with a lock held. */
  if (thapi_thread.inside)
    return;
  thapi_thread.inside = THIS_API_BIT;
  collect(true);
  thapi_thread.inside = 0;
}

/* The child's copy of the driver may still call back for them. */
static void forget_parents_commands(void) {
  while (busy) {
    busy->first->written = true;
    unlist(busy->first);
  }
}

/* At the first command the driver has registered its own exit handlers, so ours runs before them. */
static void register_handlers(void) {
  atexit(collect_at_exit);
  pthread_atfork(NULL, NULL, forget_parents_commands);
}

/* Takes over one reference to the event. Returns the result of installing the callback. */
static cl_int watch(struct opencl_queue *queue, cl_event event, uint64_t id) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, register_handlers);
  /* Finding a function takes the dynamic linker's lock, which a constructor that waits for this command
   * holds. So those that on_complete calls are found here, not on the driver's thread. */
  (void)REAL(clGetEventProfilingInfo);
  (void)REAL(clReleaseEvent);

  struct opencl_command *command = malloc(sizeof *command);
  if (!command) {
    REAL(clReleaseEvent)(event);
    return CL_OUT_OF_HOST_MEMORY;
  }
  *command = (struct opencl_command){.id = id, .event = event, .queue = queue, .holders = 1, .callback_due = true};
  thapi_lock();
  append(command);
  thapi_unlock();

  cl_int status = REAL(clSetEventCallback)(event, CL_COMPLETE, on_complete, command);
  thapi_lock();
  if (status != CL_SUCCESS)
    command->callback_due = false;
  command->holders--;
  settle_and_unlock(command);
  return status;
}

/* Asked at each launch, since handles are reused, cloned, and made in ways that we may not see. */
static uint64_t name_id_of(cl_kernel kernel) {
  char usual[1024];
  size_t size = 0;
  if (!kernel || REAL(clGetKernelInfo)(kernel, CL_KERNEL_FUNCTION_NAME, 0, NULL, &size) != CL_SUCCESS)
    return 0;
  char *name = size < sizeof usual ? usual : malloc(size + 1);
  uint64_t id = 0;
  if (name && REAL(clGetKernelInfo)(kernel, CL_KERNEL_FUNCTION_NAME, size, name, NULL) == CL_SUCCESS) {
    name[size] = '\0';
    id = thapi_name_id(name);
  }
  if (name != usual)
    free(name);
  return id;
}

cl_event *opencl_lend_event(struct opencl_enqueue *enqueue, cl_event *event) {
  return event || !opencl_is_timing() ? event : &enqueue->lent;
}

cl_event *opencl_enqueued(struct opencl_enqueue *enqueue, cl_event *argument, bool ok) {
  bool lent = argument == &enqueue->lent;
  if (!ok || !(lent || opencl_is_timing()))
    return lent ? NULL : argument;

  cl_event event = argument ? *argument : NULL;
  if (!enqueue->queue && event)
    enqueue->queue = opencl_event_queue(event);
  struct opencl_queue *queue = opencl_queue_of(enqueue->queue);
  uint64_t id = thapi_new_command_id(), name_id = name_id_of(enqueue->kernel);

  /* A command that cannot be timed is written all the same, so that the report can count it. */
  cl_int status = CL_INVALID_EVENT;
  if (event && queue && (lent || REAL(clRetainEvent)(event) == CL_SUCCESS))
    status = watch(queue, event, id);
  else if (event && lent)
    REAL(clReleaseEvent)(event);
  struct opencl_device device = queue ? queue->device : (struct opencl_device){0};
  if (!thapi_thread.silent)
    THAPI_WRITE(lttng_ust_opencl_profiling, event_profiling, status, event, id, name_id, &device, enqueue);
  return lent ? NULL : argument;
}

void opencl_hide_reference(cl_event event, void *count) {
  cl_command_queue handle = opencl_event_queue(event);
  struct opencl_queue *queue = handle ? opencl_queue_of(handle) : NULL;
  if (!queue)
    return;
  thapi_lock();
  struct opencl_command *command = queue->last;
  while (command && command->event != event)
    command = command->previous;
  thapi_unlock();
  if (command) {
    cl_uint references;
    memcpy(&references, count, sizeof references);
    references--;
    memcpy(count, &references, sizeof references);
  }
}
