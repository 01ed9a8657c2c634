/* The OMPT tool proper, which is loaded with LTTng once an OpenMP runtime starts. */
#pragma once

#include "ompt.h"
#include "rows.h"
#include "runtime.h"
#include "state.h"

/* events.c */
bool records_entry(enum row row);
bool records_call(enum row row);
void write_entry(enum row row, const struct arguments *arguments);
void write_exit(enum row row);
void write_call(enum row row, uint64_t start, uint32_t stack);
void write_transfer(const struct transfer *transfer);

/* scopes.c. The reader pairs entries with exits on a stack per thread, so a scope that may not nest on
 * one thread is written as one `_call` event when it ends. A `transfer` may be NULL; it gets its start here. */
void start_scopes(void);

/* For scopes that OpenMP ties to a thread. An end with no beginning is ignored. */
void enter(enum row row, const struct arguments *arguments);
void leave(enum row row, struct transfer *transfer);

/* For scopes that a key identifies, whichever thread ends them. Those of one key and family must nest. */
enum family { BY_OWN_ID, BY_TARGET_ID, BY_TASK, FAMILIES };
void begin(enum family family, uint64_t key, enum row row, const struct arguments *arguments, bool expect_nesting);
void end(enum family family, uint64_t key, enum row row, struct transfer *transfer);

/* For what the runtime reports without an end. */
void instant(enum row row, struct transfer *transfer);

/* offload.c. Ahead of a hard pause, which would finalize libomptarget. False if that cannot be prevented. */
bool keep_offload_connected(offload_connector connect);

/* pause.c */
void follow_pauses(const struct dl_phdr_info *runtime, function_lookup lookup);
void note_finalized(void);

/* tool.c, target.c and host.c */
void register_callbacks(callback_setter set, function_lookup lookup);
void register_target_callbacks(callback_setter set);
void register_host_callbacks(callback_setter set, function_lookup lookup);
