/* The interface of a front end, which decodes trace files and feeds the core. Each front end is built into its own
 * extension module, with the core and module.c, so that a missing library disables only that one. */
#pragma once

#include "arguments.h"
#include "core.h"

enum { ERROR_SIZE = 512 };

enum progress { PROGRESS_MORE, PROGRESS_END, PROGRESS_CUT, PROGRESS_ERROR };

struct frontend;

/* `trace` is a DirectTrace or a BabeltraceTrace, as the front end needs. On failure, raises and returns NULL. */
struct frontend *frontend_open(struct core *, PyObject *trace);

/* Returns a NativeCut, once frontend_read has given PROGRESS_CUT. `held` has the orders of records to carry over. */
PyObject *frontend_cut(struct frontend *, PyObject *held);

/* Any carried events come first, whatever `until` is. Feeds the core until counters.events reaches `until`. Runs
 * without the GIL. On PROGRESS_ERROR it has either filled `error`, or left that empty and raised. */
enum progress frontend_read(struct frontend *, uint64_t until, char *error);

/* The direct decoder starts no more helpers than leave so many cores to other work. Any thread may call it. */
void frontend_leave_cores(struct frontend *, size_t count);

/* Returns a list with a DamagedFile for each file that was read only in part. */
PyObject *frontend_damage(struct frontend *);

void frontend_close(struct frontend *);

/* From module.c: raises, and returns false. */
bool fail(PyObject *type, const char *message);

/* From settings.c. Each raises and returns false on failure. The rules refer to the tables. */
bool load_tables(struct core *, PyObject *tables);
bool load_rules(struct core *, PyObject *rules);
