/* Stretches of time that calls have covered, and how few of them a cut keeps. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct span {
  int64_t start, end;
  uint64_t covered; /* less than its length if it was joined from several */
};

/* As docs/internals/trace-format.md has it. `owner` is a rank or a thread, whose spans come in order of time. */
struct stored_span {
  uint64_t owner;
  struct span span;
};

static inline uint64_t length(int64_t start, int64_t end) { return (uint64_t)end - (uint64_t)start; }

/* Takes the covered time to be spread evenly. */
static inline uint64_t covered_before(const struct span *span, int64_t time) {
  return (__uint128_t)span->covered * length(span->start, time) / length(span->start, span->end);
}

/* A joined span is at most a sixteenth as long as it is old. So a few hundred stand for any number, and a call that
 * turns out to have begun inside one is off by less than that share of its duration. */
static inline bool may_join(const struct span *older, const struct span *newer, int64_t now) {
  return newer->end < now && length(older->start, newer->end) <= length(newer->end, now) / 16;
}

static inline struct span joined_spans(const struct span *older, const struct span *newer) {
  return (struct span){older->start, newer->end, older->covered + newer->covered};
}
