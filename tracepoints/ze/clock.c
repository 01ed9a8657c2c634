/* Turns a run's timestamps, from a timer that wraps, into a start and a duration on the host's clock. */
#include "timing.h"

/* All in nanoseconds. */

/* How long one reading of the device's clock is trusted. */
#define ANCHOR_LIFE 100000000
/* How far the two clocks may seem to disagree: through the reading's delay, and as a share of the time since. */
#define SLACK 1e6
#define DRIFT 2e-4
/* How long a command may take to start once nothing holds it back. */
#define START_DELAY 1e9

static bool has_anchor(struct l0_device *device, uint64_t now) {
  uint64_t host;
  if (now - device->anchor_time > ANCHOR_LIFE) {
    if (REAL(zeDeviceGetGlobalTimestamps)(device->handle, &host, &device->anchor_ticks) != ZE_RESULT_SUCCESS)
      return false;
    device->anchor_time = (now + thapi_now()) / 2;
  }
  return true;
}

static double smaller(double a, double b) { return a < b ? a : b; }

static double slack_of(const struct l0_run *run, uint64_t now) {
  return smaller(SLACK + DRIFT * (now - run->submitted), run->device->period / 4);
}

/* How long after `time` the device's clock next read `ticks`. Negative if it did within `slack` before. */
static double delay_after(const struct l0_device *device, uint64_t time, uint64_t ticks, double slack) {
  int64_t since_anchor = (int64_t)(time - device->anchor_time) / device->tick, early = slack / device->tick;
  uint64_t delay = (ticks - (device->anchor_ticks + since_anchor) + early) & device->mask;
  return ((double)delay - early) * device->tick;
}

static uint64_t start_within_a_period(const struct l0_run *run, uint64_t ticks, uint64_t now) {
  double delay = has_anchor(run->device, now) ? delay_after(run->device, run->submitted, ticks, slack_of(run, now)) : 0;
  return delay > 0 && delay < 1e17 ? run->submitted + (uint64_t)delay : run->submitted;
}

double l0_start_delay(const struct l0_device *device) { return smaller(START_DELAY, device->period / 8); }

void l0_note_unread_end(const struct l0_run *run, uint64_t ticks) {
  uint64_t now = thapi_now(), limit = now + slack_of(run, now);
  if (run->device->period < limit && has_anchor(run->device, now))
    l0_note_cause(limit + delay_after(run->device, limit, ticks, 0) - run->device->period, run->mark.id);
}

/* The command that was timed last on the run's queue, if it was submitted first. */
static const struct l0_timed *predecessor_of(const struct l0_run *run) {
  const struct l0_queue *queue = run->mark.queue;
  return queue && queue->timed.id < run->mark.id ? &queue->timed : NULL;
}

static uint64_t earliest_start(const struct l0_run *run) {
  const struct l0_timed *before = predecessor_of(run);
  return before && before->id >= run->follows && before->end > run->submitted ? before->end : run->submitted;
}

/* Zero if the host's clock cannot tell. */
static uint64_t end_of(const struct l0_run *run, uint64_t ticks, uint64_t remainder, uint64_t now) {
  uint64_t soonest = earliest_start(run) + remainder;
  uint64_t lag = l0_start_delay(run->device); /* by which a signal may follow the end that it reports */
  uint64_t unfinished = run->unfinished > soonest + lag ? run->unfinished - lag : soonest;
  double slack = slack_of(run, now);
  uint64_t end = unfinished + (int64_t)delay_after(run->device, unfinished, ticks, slack);
  return end <= now + slack && end + run->device->period > now + slack ? end : 0;
}

static bool could_start_at(const struct l0_run *run, double start, double slack) {
  double from = start - l0_start_delay(run->device) - slack;
  return from <= earliest_start(run) || l0_may_have_cause(run->mark, from, start + slack);
}

/* The timestamps fit a start at `latest`, or any whole number of periods sooner. Gives that number if just one of
 * these starts has a cause, and otherwise -1. */
static int64_t count_periods(const struct l0_run *run, uint64_t latest, double slack) {
  double period = run->device->period, earliest = earliest_start(run) - slack;
  if (latest - period < earliest)
    return 0;
  if (!could_start_at(run, latest, slack))
    l0_note_unread_ends(run);
  /* A queue starts its commands in order, unless the driver lets one pass another that waits. */
  double in_turn = predecessor_of(run) ? predecessor_of(run)->start - slack : 0;
  int64_t found = -1;
  for (int64_t periods = 0; latest - periods * period >= earliest; periods++) {
    double start = latest - periods * period;
    if (found >= 0 && start < in_turn)
      break;
    if (!could_start_at(run, start, slack))
      continue;
    if (found >= 0)
      return -1;
    found = periods;
  }
  return found;
}

static void note_end(const struct l0_run *run, uint64_t start, uint64_t end) {
  struct l0_queue *queue = run->mark.queue;
  if (queue && queue->timed.end <= end)
    queue->timed = (struct l0_timed){run->mark.id, start, end};
  l0_note_cause(end, run->mark.id);
}

void l0_write_no_timing(struct l0_mark mark, uint64_t submitted) {
  thapi_command_ended(mark.id, THAPI_NOT_TIMED);
  l0_note_unknown_end(mark, submitted);
}

static void write_timing(const struct l0_run *run, uint64_t start, uint64_t duration, uint64_t now) {
  /* Whatever the clocks say, it has ended by now. */
  if (start + duration > now)
    start = run->submitted + duration < now ? now - duration : run->submitted;
  note_end(run, start, start + duration);
  thapi_command_timed(run->mark.id, start, duration);
}

void l0_write_timing(const struct l0_run *run, ze_kernel_timestamp_data_t stamps) {
  struct l0_device *device = run->device;
  uint64_t ticks = (stamps.kernelEnd - stamps.kernelStart) & device->mask, now = thapi_now();
  if (!device->tick || ticks * device->tick > 1e17) /* the second is an end before the start */
    return l0_write_no_timing(run->mark, run->submitted);
  uint64_t duration = ticks * device->tick + 0.5;
  if (now - run->submitted + slack_of(run, now) < duration + device->period)
    return write_timing(run, start_within_a_period(run, stamps.kernelStart, now), duration, now);

  uint64_t end = has_anchor(device, now) ? end_of(run, stamps.kernelEnd, duration, now) : 0;
  if (!end)
    return l0_write_no_timing(run->mark, run->submitted);
  int64_t periods = count_periods(run, end - duration, slack_of(run, now));
  if (periods < 0) {
    note_end(run, earliest_start(run), end);
    return thapi_command_ended(run->mark.id, THAPI_NOT_TIMED);
  }
  duration = (ticks + periods * (device->mask + 1)) * device->tick + 0.5;
  write_timing(run, end > run->submitted + duration ? end - duration : run->submitted, duration, now);
}
