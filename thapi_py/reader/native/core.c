#include "core.h"

#include <stdlib.h>
#include <string.h>

/* Real calls nest a few deep. Only lost exits pile up further, and each exit searches the pile. */
enum { DEEPEST = 256 };

struct frame {
  uint64_t call;
  int64_t start;
  uint32_t function;
  uint32_t present; /* a bit per saved value */
  uint64_t saved[MOST_SAVED];
};

struct thread {
  int32_t pid, tid;
  uint32_t depth, capacity;
  struct frame *frames;
};

enum { CALL_ID, CALL_PID, CALL_TID, CALL_FUNCTION, CALL_START, CALL_DURATION, CALL_DEPTH, CALL_RESULT };
enum { RECORD_ORDER, RECORD_TIME, RECORD_PID, RECORD_TID, RECORD_CALL, RECORD_FUNCTION, RECORD_CALL_START };

void core_init(struct core *core, uint64_t first_call) {
  *core = (struct core){.next_call = first_call};
  static const char *const names[] = {"id", "pid", "tid", "function", "start", "duration", "depth", "result"};
  for (int i = CALL_ID; i <= CALL_RESULT; i++)
    table_add_column(&core->calls, names[i], "LiiIllIl"[i]);
}

void core_start_record_table(struct table *table) {
  static const char *const names[] = {"order", "time", "pid", "tid", "call", "function", "call_start"};
  for (int i = RECORD_ORDER; i < RECORD_HEADER_COLUMNS; i++)
    table_add_column(table, names[i], "LliiLIl"[i]);
}

static void free_thread(void *thread) {
  free(((struct thread *)thread)->frames);
  free(thread);
}

void core_free(struct core *core) {
  for (struct rule *rule = core->rules; rule < core->rules + core->rule_count; rule++) {
    for (size_t i = 0; i < rule->selector_count; i++)
      free(rule->selectors[i].field);
    free(rule->selectors);
    free(rule->outputs);
    free(rule->event);
  }
  free(core->rules);
  for (size_t i = 0; i < core->record_count; i++)
    table_free(&core->records[i]);
  free(core->records);
  table_free(&core->calls);
  texts_free(&core->texts);
  map_free(&core->threads, free_thread);
}

bool core_failed(const struct core *core) {
  bool failed = core->out_of_memory || core->calls.failed;
  for (size_t i = 0; i < core->record_count; i++)
    failed |= core->records[i].failed;
  return failed;
}

static int compare_event(const void *name, const void *rule) {
  return strcmp(name, ((const struct rule *)rule)->event);
}

const struct rule *core_rule(const struct core *core, const char *event) {
  return bsearch(event, core->rules, core->rule_count, sizeof *core->rules, compare_event);
}

struct value core_text(struct core *core, const char *bytes, size_t length) {
  const struct text *text = texts_add(&core->texts, bytes, length);
  core->out_of_memory |= !text;
  return (struct value){.bits = text ? text->id : 0, .present = text};
}

static struct thread *thread_of(struct core *core, int32_t pid, int32_t tid) {
  struct thread *thread = core->last_thread;
  if (thread && thread->tid == tid && thread->pid == pid)
    return thread;
  uint64_t key = (uint64_t)(uint32_t)pid << 32 | (uint32_t)tid;
  if (!(thread = map_get(&core->threads, key))) {
    thread = malloc(sizeof *thread);
    if (!thread || !map_add(&core->threads, key, thread)) {
      free(thread);
      core->out_of_memory = true;
      return NULL;
    }
    *thread = (struct thread){.pid = pid, .tid = tid};
  }
  return core->last_thread = thread;
}

static void set_or_null(struct table *table, size_t column, uint64_t value, bool present) {
  if (present)
    table_set(table, column, value);
  else
    table_set_null(table, column);
}

/* Pops the thread's innermost call. `end` is NULL for one that never returned. */
static void close_call(struct core *core, struct thread *thread, const int64_t *end,
                       const struct value *result) {
  const struct frame *frame = &thread->frames[--thread->depth];
  struct table *calls = &core->calls;
  if (!table_reserve(calls))
    return;
  table_set(calls, CALL_ID, frame->call);
  table_set(calls, CALL_PID, thread->pid);
  table_set(calls, CALL_TID, thread->tid);
  table_set(calls, CALL_FUNCTION, frame->function);
  table_set(calls, CALL_START, frame->start);
  set_or_null(calls, CALL_DURATION, end ? (uint64_t)*end - (uint64_t)frame->start : 0, end);
  table_set(calls, CALL_DEPTH, thread->depth);
  set_or_null(calls, CALL_RESULT, result ? result->bits : 0, result && result->present);
  calls->length++;
}

static void abandon_down_to(struct core *core, struct thread *thread, uint32_t depth) {
  while (thread->depth > depth)
    close_call(core, thread, NULL, NULL);
}

static void open_call(struct core *core, struct thread *thread, const struct rule *rule, int64_t time,
                      const struct value *values) {
  if (thread->depth == DEEPEST)
    abandon_down_to(core, thread, DEEPEST - 1);
  if (thread->depth == thread->capacity) {
    struct frame *frames = realloc(thread->frames, (thread->capacity + 2) * sizeof *frames);
    if (!frames) {
      core->out_of_memory = true;
      return;
    }
    thread->frames = frames;
    thread->capacity += 2;
  }
  struct frame *frame = &thread->frames[thread->depth++];
  frame->call = core->next_call++;
  frame->start = time;
  frame->function = rule->function;
  frame->present = 0;
  for (uint32_t i = 0; i < rule->kept; i++) {
    frame->saved[i] = values[i].bits;
    frame->present |= (uint32_t)values[i].present << i;
  }
}

/* Makes the exit's own call the innermost. Calls above it were left by longjmp, an exception or a
 * lost event. */
static bool unwind_to(struct core *core, struct thread *thread, uint32_t function) {
  uint32_t depth = thread->depth;
  while (depth && thread->frames[depth - 1].function != function)
    depth--;
  if (depth)
    abandon_down_to(core, thread, depth);
  return depth;
}

static void add_record(struct core *core, const struct thread *thread, const struct output *output,
                       int64_t time, const struct value *values) {
  struct table *table = &core->records[output->table];
  const struct frame *frame = thread->depth ? &thread->frames[thread->depth - 1] : NULL;
  size_t field_count = table->column_count - RECORD_HEADER_COLUMNS;
  uint64_t rows = 1;
  for (uint64_t row = 0; row < rows && table_reserve(table); row++) {
    table_set(table, RECORD_ORDER, core->counters.events);
    table_set(table, RECORD_TIME, time);
    table_set(table, RECORD_PID, thread->pid);
    table_set(table, RECORD_TID, thread->tid);
    set_or_null(table, RECORD_CALL, frame ? frame->call : 0, frame);
    set_or_null(table, RECORD_FUNCTION, frame ? frame->function : 0, frame);
    set_or_null(table, RECORD_CALL_START, frame ? frame->start : 0, frame);
    for (size_t i = 0; i < field_count; i++) {
      int source = output->sources[i];
      if (source < 0) {
        bool present = frame && frame->present >> (-1 - source) & 1;
        set_or_null(table, RECORD_HEADER_COLUMNS + i, present ? frame->saved[-1 - source] : 0, present);
      } else if (values[source].elements && row < values[source].bits) {
        rows = values[source].bits;
        table_set(table, RECORD_HEADER_COLUMNS + i, values[source].elements[row]);
      } else {
        set_or_null(table, RECORD_HEADER_COLUMNS + i, values[source].bits,
                    values[source].present && !values[source].elements);
      }
    }
    table->length++;
  }
}

void core_event(struct core *core, const struct rule *rule, int64_t time, int32_t pid, int32_t tid,
                const struct value *values) {
  struct thread *thread = thread_of(core, pid, tid);
  if (!thread)
    return;
  if (rule->role == ROLE_ENTRY) {
    open_call(core, thread, rule, time, values);
  } else if (rule->role == ROLE_EXIT && !unwind_to(core, thread, rule->function)) {
    core->counters.unmatched_exits++;
    return;
  }
  for (size_t i = 0; i < rule->output_count; i++)
    add_record(core, thread, &rule->outputs[i], time, values);
  if (rule->role == ROLE_EXIT)
    close_call(core, thread, &time, rule->kept ? values : NULL);
}

void core_finish(struct core *core) {
  for (size_t i = 0; i < core->threads.capacity; i++)
    if (core->threads.slots[i].value)
      abandon_down_to(core, core->threads.slots[i].value, 0);
}
