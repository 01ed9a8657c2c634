/* What a decoder of trace files provides. Each is built, with the core and module.c, into an extension
 * module of its own, so that one whose library is missing does not take the others with it. */
#pragma once

#include "core.h"

enum { ERROR_SIZE = 512 };

enum progress { PROGRESS_MORE, PROGRESS_END, PROGRESS_ERROR };

struct frontend;

/* `folders` are the parts of one CTF trace. Returns NULL and fills `error` on failure. */
struct frontend *frontend_open(struct core *, const char *const *folders, size_t count, char *error);

/* Feeds the core until counters.events reaches `until`. Runs without the GIL. */
enum progress frontend_read(struct frontend *, uint64_t until, char *error);

void frontend_close(struct frontend *);
