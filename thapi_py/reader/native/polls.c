/* Makes a row of each run of folded polls. polls.h has the interface. */
#include "polls.h"

#include "calls.h"

void set_polling(struct thread *thread, bool is_polling) {
  thread->presence->open_runs += is_polling - thread->is_polling;
  if (is_polling)
    thread->presence->last_run = thread->coverage->latest;
  thread->is_polling = is_polling;
}

/* A run may alternate between functions. Their rows are laid end to end, so that none seems to enclose another. */
void add_polls(struct core *core, struct thread *thread, const struct rule *rule, const struct value *values) {
  struct frame frame = {.call = core->next_call++,
                        .path = thread->path,
                        .start = values[POLLS_START].bits + core->clock_offset,
                        .function = rule->function,
                        .stack = stack_of(rule, values)};
  uint64_t total = values[POLLS_TOTAL].bits;
  frame.start = frame.start > thread->polls_end ? frame.start : thread->polls_end;
  thread->polls_end = frame.start + total;
  if (rule->covers && !cover_late(thread->coverage, frame.start, thread->polls_end))
    core->out_of_memory = true;
  set_polling(thread, false);
  if ((thread->attended = rule->attends))
    presence_poll(&core->presences, thread->presence, frame.call, values[POLLS_GAP].bits,
                  values[POLLS_GAP_END].bits + core->clock_offset, values[POLLS_END].bits + core->clock_offset);
  struct table *polls = &core->polls;
  if (table_reserve(polls)) {
    set_call(polls, thread, &frame, &total, rule->kept > POLLS_RESULT ? &values[POLLS_RESULT] : NULL, true);
    table_set(polls, CALL_COUNT, values[POLLS_COUNT].bits);
    table_set(polls, CALL_MIN, values[POLLS_MIN].bits);
    table_set(polls, CALL_MAX, values[POLLS_MAX].bits);
    polls->length++;
  }
}
