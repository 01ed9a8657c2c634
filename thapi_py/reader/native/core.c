/* Keeps each thread's stack of open calls, and adds rows for calls and records. core.h has the interface. */
#include "core.h"

#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "polls.h"
#include "record_sums.h"
#include "waiting.h"

/* Real calls nest a few deep. Only lost exits pile up further, and each exit searches the pile. */
enum { DEEPEST = 256 };

void core_init(struct core *core, uint64_t first_call, uint64_t clock_offset, bool totals_only) {
  *core = (struct core){.next_call = first_call, .clock_offset = clock_offset, .totals_only = totals_only};
  presences_init(&core->presences);
  call_sums_init(&core->sums);
  static const char *const names[] = {"id",       "pid",   "tid",          "function",    "start",
                                      "duration", "depth", "api_depth",    "path",        "stack",
                                      "result",   "count", "min_duration", "max_duration"};
  for (int i = CALL_ID; i <= CALL_MAX; i++) {
    char format = "LiiIllIILIllll"[i];
    if (i <= CALL_RESULT)
      table_add_column(&core->calls, names[i], format);
    table_add_column(&core->polls, names[i], format);
  }
}

void core_start_record_table(struct table *table) {
  static const char *const names[] = {"order", "time", "pid", "tid", "path", "call", "function", "call_start", "stack"};
  for (int i = RECORD_ORDER; i < RECORD_HEADER_COLUMNS; i++)
    table_add_column(table, names[i], "LliiLLIlI"[i]);
}

static void free_thread(void *pointer) {
  struct thread *thread = pointer;
  free_waiting(thread);
  free(thread->frames);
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
  for (size_t i = 0; i < core->record_count; i++) {
    record_sums_free(core->records[i].sums);
    table_free(&core->records[i]);
    matcher_free(&core->matchers[i]);
  }
  free(core->matchers);
  free(core->records);
  table_free(&core->calls);
  table_free(&core->polls);
  call_sums_free(&core->sums);
  map_free(&core->waiting_parents, NULL);
  texts_free(&core->texts);
  map_free(&core->threads, free_thread);
  coverages_free(&core->coverages);
  presences_free(&core->presences);
}

bool core_failed(const struct core *core) {
  bool failed = core->out_of_memory || core->calls.failed || core->polls.failed || core->sums.totals.failed ||
                core->presences.returns.failed;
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

/* A process says its rank before its first call. */
static void set_rank(struct core *core, struct thread *thread, uint64_t rank) {
  if (thread->depth)
    return;
  struct coverage *coverage = coverage_set_rank(&core->coverages, thread->pid, rank);
  if (coverage)
    thread->coverage = coverage;
  else
    core->out_of_memory = true;
}

static struct thread *thread_of(struct core *core, int32_t pid, int32_t tid) {
  struct thread *thread = core->last_thread;
  if (thread && thread->tid == tid && thread->pid == pid)
    return thread;
  uint64_t key = (uint64_t)(uint32_t)pid << 32 | (uint32_t)tid;
  if (!(thread = map_get(&core->threads, key))) {
    struct coverage *coverage = coverage_of_process(&core->coverages, pid);
    struct presence *presence = presence_of(&core->presences, pid);
    thread = coverage && presence ? malloc(sizeof *thread) : NULL;
    if (!thread || !map_add(&core->threads, key, thread)) {
      free(thread);
      core->out_of_memory = true;
      return NULL;
    }
    *thread = (struct thread){pid, tid, core->threads.count, .coverage = coverage, .presence = presence};
  }
  return core->last_thread = thread;
}

/* `end` is NULL for a call that never returned. */
static inline void add_call(struct core *core, const struct thread *thread, const struct frame *frame,
                            const int64_t *end, const struct value *result, bool has_depth) {
  uint64_t duration = end ? (uint64_t)*end - (uint64_t)frame->start : 0;
  struct table *calls = &core->calls;
  if (core->totals_only && end && !(result && result->bits)) {
    call_sums_add(&core->sums, thread, frame->function, duration);
  } else if (table_reserve(calls)) {
    set_call(calls, thread, frame, end ? &duration : NULL, result, has_depth);
    calls->length++;
  }
}

static void close_call(struct core *core, struct thread *thread, const int64_t *end, const struct value *result) {
  const struct frame *frame = &thread->frames[--thread->depth];
  thread->api_depth -= frame->covers;
  if (frame->covers && !coverage_leave(thread->coverage))
    core->out_of_memory = true;
  if ((thread->attended = frame->attends))
    presence_leave(thread->presence, thread->coverage->latest);
  add_call(core, thread, frame, end, result, true);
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
  frame->path = thread->path;
  frame->start = time;
  frame->function = rule->function;
  frame->stack = stack_of(rule, values);
  thread->api_depth += frame->covers = rule->covers;
  if (rule->covers)
    coverage_enter(thread->coverage, time);
  if ((frame->attends = rule->attends))
    presence_enter(&core->presences, thread->presence, frame->call, time);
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

void add_record(struct core *core, const struct thread *thread, const struct frame *frame, const struct output *output,
                int64_t time, const struct value *values, const struct waiting *waited) {
  struct table *table = &core->records[output->table];
  struct row row;
  row.is_answer = output->matcher && output->matcher->answers == table;
  row.last_part = 0;
  row.cells[RECORD_ORDER] = waited ? waited->order : core->counters.events;
  row.cells[RECORD_TIME] = time;
  row.cells[RECORD_PID] = thread->pid;
  row.cells[RECORD_TID] = thread->tid;
  row.cells[RECORD_PATH] = waited && !frame ? waited->path : thread->path;
  if (frame) {
    row.cells[RECORD_CALL] = frame->call;
    row.cells[RECORD_FUNCTION] = frame->function;
    row.cells[RECORD_CALL_START] = frame->start;
    row.cells[RECORD_STACK] = frame->stack;
  }
  int header_width = frame ? RECORD_HEADER_COLUMNS : RECORD_CALL;
  for (uint64_t element = 0, rows = 1; element < rows; element++) {
    uint64_t present = 0, *cells = row.cells + RECORD_HEADER_COLUMNS;
    for (size_t i = 0; i < output->source_count; i++) {
      int source = output->sources[i];
      if (source <= SOURCE_HEADER) {
        if (SOURCE_HEADER - source < header_width) {
          cells[i] = row.cells[SOURCE_HEADER - source];
          present |= UINT64_C(1) << i;
        }
      } else if (source < 0) {
        if (frame && frame->present >> (-1 - source) & 1) {
          cells[i] = frame->saved[-1 - source];
          present |= UINT64_C(1) << i;
        }
      } else if (!values[source].element_count) {
        cells[i] = values[source].bits;
        present |= (uint64_t)values[source].present << i;
      } else if (element < values[source].element_count) {
        rows = values[source].element_count;
        cells[i] = values[source].elements[element];
        present |= UINT64_C(1) << i;
      }
    }
    row.present = present << RECORD_HEADER_COLUMNS | ((1u << header_width) - 1);
    if (waited && waited->parts && !element)
      add_waiting_parts(output->matcher, waited->parts, &row);
    if (!output->matcher)
      row_append(table, &row);
    else if (output->matcher->parts == table)
      add_part(core, output->matcher, &row);
    else
      matcher_add(output->matcher, &row);
  }
}

/* A call comes after those nested in it, so its depth is unknown, and what still waits is its own. */
static void add_whole_call(struct core *core, struct thread *thread, const struct rule *rule, int64_t end,
                           const struct value *values) {
  struct frame frame;
  frame.call = core->next_call++;
  frame.start = values[0].bits + core->clock_offset;
  frame.path = thread->path;
  frame.function = rule->function;
  frame.stack = stack_of(rule, values);
  frame.present = 0;
  if (rule->covers && !cover(thread->coverage, frame.start, end))
    core->out_of_memory = true;
  if ((thread->attended = rule->attends)) {
    presence_enter(&core->presences, thread->presence, frame.call, frame.start);
    presence_leave(thread->presence, end);
  }
  release_waiting(core, thread, &frame);
  add_call(core, thread, &frame, &end, rule->kept > 1 ? &values[1] : NULL, false);
}

void core_event(struct core *core, const struct rule *rule, int64_t time, int32_t pid, int32_t tid,
                const struct value *values) {
  struct thread *thread = thread_of(core, pid, tid);
  if (!thread)
    return;
  thread->coverage->latest = time;
  if (rule->role == ROLE_ENTRY) {
    open_call(core, thread, rule, thread->began ? thread->began : time, values);
    thread->began = 0;
  } else if (rule->role == ROLE_EXIT) {
    if (!unwind_to(core, thread, rule->function)) {
      core->counters.unmatched_exits++;
      return;
    }
  } else if (rule->role == ROLE_CALL && rule->kept) {
    add_whole_call(core, thread, rule, time, values);
  } else if (rule->role == ROLE_PATH && rule->kept) {
    thread->path = values[0].bits;
  } else if (rule->role == ROLE_RANK && rule->kept) {
    set_rank(core, thread, values[0].bits);
  } else if (rule->role == ROLE_POLLS && rule->kept >= POLLS_RESULT) {
    add_polls(core, thread, rule, values);
  } else if (rule->role == ROLE_POLLING) {
    set_polling(thread, thread->attended);
  } else if (rule->role == ROLE_BEGAN && rule->kept) {
    thread->began = values[0].bits + core->clock_offset;
  }
  for (const struct output *output = rule->outputs; output < rule->outputs + rule->output_count; output++) {
    const struct frame *frame = thread->depth ? &thread->frames[thread->depth - 1] : NULL;
    if (!frame && output->waits_for_call)
      wait_for_call(core, thread, rule, output, time, values);
    else
      add_record(core, thread, frame, output, time, values, NULL);
  }
  if (rule->role == ROLE_EXIT)
    close_call(core, thread, &time, rule->kept ? values : NULL);
}

void core_forget_counts(struct core *core) {
  call_sums_forget(&core->sums);
  core->counters.unmatched_exits = 0;
  coverages_forget(&core->coverages);
}

void core_finish(struct core *core) {
  for (size_t i = 0; i < core->threads.capacity; i++) {
    struct thread *thread = core->threads.slots[i].value;
    if (thread) {
      release_waiting(core, thread, NULL);
      abandon_down_to(core, thread, 0);
    }
  }
  for (size_t i = 0; i < core->record_count; i++)
    if (core->matchers[i].asking)
      matcher_finish(&core->matchers[i]);
  call_sums_finish(&core->sums);
}
