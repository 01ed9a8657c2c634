/* The OMPT callbacks for parallel regions, worksharing and synchronisation, which `-m full` records. */
#include <errno.h>

#include "segments.h"
#include "objects.h"
#include "tracer.h"

/* libomp runs `nowait` regions on a team of helper threads, whose own constructs it reports like the program's.
 * This value marks that team and its implicit tasks. The tasks that they run are the program's. */
enum { OF_HELPERS = 1 };

static bool is_helpers(const tool_data *data) { return data && data->value == OF_HELPERS; }

/* That team is the first of a new initial thread, and the runtime's own code starts it. A later region can seem to
 * come from the runtime too, by a tail call. */
static __thread bool awaits_first_team;

static bool starts_helpers(const void *codeptr_ra) {
  bool is_first = awaits_first_team;
  awaits_first_team = false;
  struct dl_phdr_info caller;
  return is_first && find_object(codeptr_ra, &caller) && thapi_omp_vendor(&caller);
}

static void on_this_thread(int endpoint, enum row row, const void *codeptr_ra) {
  if (endpoint & OMPT_SCOPE_BEGIN)
    enter(row, &(struct arguments){.codeptr_ra = codeptr_ra});
  if (endpoint & OMPT_SCOPE_END)
    leave(row, NULL);
}

static void on_parallel_begin(tool_data *task, const void *frame, tool_data *parallel, unsigned requested_parallelism,
                              int flags, const void *codeptr_ra) {
  (void)task, (void)frame, (void)requested_parallelism, (void)flags;
  if (starts_helpers(codeptr_ra))
    parallel->value = OF_HELPERS;
  else
    on_this_thread(OMPT_SCOPE_BEGIN, ompt_callback_parallel, codeptr_ra);
}

static void on_parallel_end(tool_data *parallel, tool_data *task, int flags, const void *codeptr_ra) {
  (void)parallel, (void)task, (void)flags;
  on_this_thread(OMPT_SCOPE_END, ompt_callback_parallel, codeptr_ra);
}

/* An initial task begins inside whichever call first uses OpenMP and lasts until exit, so it cannot nest. */
static void on_implicit_task(int endpoint, tool_data *parallel, tool_data *task, unsigned actual_parallelism,
                             unsigned index, int flags) {
  if (flags & OMPT_TASK_INITIAL)
    awaits_first_team = actual_parallelism == 1 && index == 1; /* in a league, the index is the team's */
  else if (endpoint == OMPT_SCOPE_BEGIN && is_helpers(parallel))
    task->value = OF_HELPERS;
  else
    on_this_thread(endpoint, ompt_callback_implicit_task, NULL);
}

static void on_work(int work_type, int endpoint, tool_data *parallel, tool_data *task, uint64_t count,
                    const void *codeptr_ra) {
  (void)work_type, (void)parallel, (void)task, (void)count;
  on_this_thread(endpoint, ompt_callback_work, codeptr_ra);
}

static void on_masked(int endpoint, tool_data *parallel, tool_data *task, const void *codeptr_ra) {
  (void)parallel;
  if (!is_helpers(task))
    on_this_thread(endpoint, ompt_callback_masked, codeptr_ra);
}

static task_info_getter get_task_info;

/* Not the callback's own argument: for a taskgroup, libomp passes a copy on its stack. */
static uintptr_t current_task(void) {
  tool_data *task = NULL, *parallel;
  void *frame;
  int flags, thread_num;
  if (get_task_info)
    get_task_info(0, &flags, &task, &frame, &parallel, &thread_num);
  return (uintptr_t)task;
}

static void on_sync_region(int kind, int endpoint, tool_data *parallel, tool_data *task, const void *codeptr_ra) {
  (void)parallel;
  if (is_helpers(task))
    return;
  enum row row = ROW_OF_KIND(SYNC_ROWS, ompt_callback_sync_region, kind);
  /* An untied task may move to another thread inside its group. */
  uintptr_t owner = kind == OMPT_SYNC_REGION_TASKGROUP ? current_task() : 0;
  if (!owner) {
    on_this_thread(endpoint, row, codeptr_ra);
    return;
  }
  if (endpoint & OMPT_SCOPE_BEGIN)
    begin(BY_TASK, owner, row, &(struct arguments){.codeptr_ra = codeptr_ra}, false);
  if (endpoint & OMPT_SCOPE_END)
    end(BY_TASK, owner, row, NULL);
}

/* A failed test, or a nested lock that is already held, has no `acquired`, and so could have no exit. */
static __thread uint64_t waiting_since;
static __thread uint32_t waiting_in; /* its stack */

static void on_mutex_acquire(int kind, unsigned hint, unsigned impl, uint64_t wait_id, const void *codeptr_ra) {
  (void)kind, (void)hint, (void)impl, (void)wait_id, (void)codeptr_ra;
  waiting_in = thapi_stack();
  waiting_since = thapi_now();
}

static void on_mutex_acquired(int kind, uint64_t wait_id, const void *codeptr_ra) {
  (void)wait_id, (void)codeptr_ra;
  int saved_errno = errno;
  if (waiting_since)
    write_call(ROW_OF_KIND(MUTEX_ROWS, ompt_callback_mutex_acquire, kind), waiting_since, waiting_in);
  waiting_since = 0;
  errno = saved_errno;
}

void register_host_callbacks(callback_setter set, function_lookup lookup) {
  get_task_info = (task_info_getter)lookup("ompt_get_task_info");
  set(OMPT_CALLBACK_PARALLEL_BEGIN, (any_function)on_parallel_begin);
  set(OMPT_CALLBACK_PARALLEL_END, (any_function)on_parallel_end);
  set(OMPT_CALLBACK_IMPLICIT_TASK, (any_function)on_implicit_task);
  set(OMPT_CALLBACK_WORK, (any_function)on_work);
  set(OMPT_CALLBACK_MASKED, (any_function)on_masked);
  set(OMPT_CALLBACK_SYNC_REGION, (any_function)on_sync_region);
  set(OMPT_CALLBACK_REDUCTION, (any_function)on_sync_region);
  set(OMPT_CALLBACK_MUTEX_ACQUIRE, (any_function)on_mutex_acquire);
  set(OMPT_CALLBACK_MUTEX_ACQUIRED, (any_function)on_mutex_acquired);
}
