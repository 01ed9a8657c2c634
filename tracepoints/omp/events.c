/* Writes the entry, exit and whole-call events of each row in rows.h. */
#include "probes.h"

#include "lttng_ust_ompt.h"

#include "tracer.h"

#define FOR_ROW(CASE)    \
  switch (row) {         \
    ALL_ROWS(CASE)       \
  case ROW_COUNT: break; \
  }

bool records_entry(enum row row) {
#define RECORDS_ENTRY(kind, name, class) \
  case name: return lttng_ust_tracepoint_enabled(lttng_ust_ompt, name##_entry);
  FOR_ROW(RECORDS_ENTRY)
  return false;
}

bool records_call(enum row row) {
#define RECORDS_CALL(kind, name, class) \
  case name: return lttng_ust_tracepoint_enabled(lttng_ust_ompt, name##_call);
  FOR_ROW(RECORDS_CALL)
  return false;
}

void write_entry(enum row row, const struct arguments *arguments) {
#define WRITE_ENTRY(kind, name, class) \
  case name: THAPI_WRITE(lttng_ust_ompt, name##_entry, arguments); break;
  FOR_ROW(WRITE_ENTRY)
}

void write_exit(enum row row) {
#define WRITE_EXIT(kind, name, class) \
  case name: THAPI_WRITE(lttng_ust_ompt, name##_exit); break;
  FOR_ROW(WRITE_EXIT)
}

void write_call(enum row row, uint64_t start, uint32_t stack) {
#define WRITE_CALL(kind, name, class) \
  case name: THAPI_WRITE(lttng_ust_ompt, name##_call, start, stack); break;
  FOR_ROW(WRITE_CALL)
}

void write_transfer(const struct transfer *transfer) { THAPI_WRITE(lttng_ust_ompt, transfer, transfer); }
