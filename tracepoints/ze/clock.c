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

static uint64_t last_host_signal;

void l0_note_host_signal(void) { last_host_signal = thapi_now(); }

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

/* The timestamps fit several starts, a period apart. This looks for the one that something accounts for. */
struct search {
  const struct l0_device *device;
  uint64_t ticks, earliest, latest;
  double slack, best_delay;
  uint64_t best;
};

static void consider_cause(struct search *search, uint64_t time) {
  if (time < search->earliest)
    return;
  double delay = delay_after(search->device, time, search->ticks, search->slack);
  if (__builtin_fabs(delay) < search->best_delay && time + delay < search->latest + search->device->period / 2) {
    search->best_delay = __builtin_fabs(delay);
    search->best = time + (int64_t)delay;
  }
}

/* For a run that was submitted over a period ago: gives its end, and the whole periods that its timestamps
 * leave out. False if the host's clock cannot tell. */
static bool count_periods(const struct l0_run *run, ze_kernel_timestamp_data_t stamps, uint64_t remainder,
                          uint64_t now, uint64_t *end, uint64_t *periods) {
  const struct l0_device *device = run->device;
  const struct l0_queue *queue = run->mark.queue;
  double slack = slack_of(run, now);
  uint64_t earliest = run->submitted;
  if (queue && queue->in_order && queue->timed.id < run->mark.id && queue->timed.end > earliest)
    earliest = queue->timed.end;

  uint64_t unfinished = run->unfinished > earliest + remainder ? run->unfinished : earliest + remainder;
  *end = unfinished + (int64_t)delay_after(device, unfinished, stamps.kernelEnd, slack);
  if (*end > now + slack || *end + device->period <= now + slack)
    return false;

  *periods = 0;
  struct search search = {device, stamps.kernelStart, earliest, *end - remainder, slack,
                          smaller(START_DELAY, device->period / 8) + slack, 0};
  if (search.latest - device->period < earliest - slack)
    return true;
  consider_cause(&search, earliest);
  consider_cause(&search, last_host_signal);
  for (const struct l0_queue *each = l0_queues; each; each = each->next) {
    consider_cause(&search, each->timed.end);
    if (each == queue)
      consider_cause(&search, each->timed.start);
  }
  if (search.best)
    *periods = (int64_t)(search.latest - search.best) / device->period + 0.5;
  return search.best;
}

static bool place(const struct l0_run *run, ze_kernel_timestamp_data_t stamps, uint64_t *start, uint64_t *duration) {
  struct l0_device *device = run->device;
  uint64_t ticks = (stamps.kernelEnd - stamps.kernelStart) & device->mask, now = thapi_now();
  if (!device->tick || ticks * device->tick > 1e17) /* the second is an end before the start */
    return false;
  *duration = ticks * device->tick + 0.5;
  if (now - run->submitted + slack_of(run, now) < *duration + device->period) {
    *start = start_within_a_period(run, stamps.kernelStart, now);
  } else {
    uint64_t end, periods;
    if (!has_anchor(device, now) || !count_periods(run, stamps, *duration, now, &end, &periods))
      return false;
    *duration = (ticks + periods * (device->mask + 1)) * device->tick + 0.5;
    *start = end > run->submitted + *duration ? end - *duration : run->submitted;
  }
  /* Whatever the clocks say, it has ended by now. */
  if (*start + *duration > now)
    *start = run->submitted + *duration < now ? now - *duration : run->submitted;
  return true;
}

void l0_write_timing(const struct l0_run *run, ze_kernel_timestamp_data_t stamps) {
  uint64_t start, duration;
  if (!place(run, stamps, &start, &duration)) {
    thapi_command_ended(run->mark.id, THAPI_NOT_TIMED);
    return;
  }
  thapi_command_timed(run->mark.id, start, duration);
  struct l0_queue *queue = run->mark.queue;
  if (queue && queue->timed.end <= start + duration) {
    queue->timed.id = run->mark.id;
    queue->timed.start = start;
    queue->timed.end = start + duration;
  }
}
