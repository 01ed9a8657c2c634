/* Gives each process a pid in the trace that no other process of this machine's recording has. */
#pragma once

#include <sys/types.h>

pid_t claimed_pid(void);

/* A program that has just been loaded claims its own. */
void claim_pid_in_child(void);
