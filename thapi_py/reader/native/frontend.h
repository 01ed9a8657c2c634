/* What a decoder of trace files provides. Each is built, with the core and module.c, into an extension
 * module of its own, so that one whose library is missing does not take the others with it. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "core.h"

enum { ERROR_SIZE = 512 };

enum progress { PROGRESS_MORE, PROGRESS_END, PROGRESS_ERROR };

struct frontend;

/* `trace` describes one CTF trace, in the front end's own terms. On failure, raises and returns NULL. */
struct frontend *frontend_open(struct core *, PyObject *trace);

/* Feeds the core until counters.events reaches `until`. Runs without the GIL. On PROGRESS_ERROR it has
 * either filled `error`, or left that empty and raised. */
enum progress frontend_read(struct frontend *, uint64_t until, char *error);

/* A list of (path, kind of damage, bytes lost) for the files that were read only in part. */
PyObject *frontend_damage(struct frontend *);

void frontend_close(struct frontend *);

/* From module.c: raises, and returns false. */
bool fail(PyObject *type, const char *message);
