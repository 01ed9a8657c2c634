/* The executable mappings that this process's stacks have passed through. Use these under the tracers' lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The id of the mapping's record in the spool, which is written at its first use. Zero if no file is there. */
uint32_t mapping_at(uintptr_t address);

/* Set when one of them looks like an interpreter. */
extern bool has_met_python;

/* Forgets those that have been unmapped. Returns whether there were any. */
bool forget_unmapped(void);
