/* What LTTng calls in place of libc's functions to start its threads and map its buffers. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <sys/types.h>

int create_listener(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument);
int leave_listener(pthread_t thread);
void *map_buffer(void *at, size_t size, int protection, int flags, int file, off_t offset);

/* LTTng's only semaphore is the one that its threads post once they have connected. */
int wait_until(sem_t *semaphore, const struct timespec *deadline);
int wait_for_good(sem_t *semaphore);

/* Once LTTng has been loaded. Returns when the daemon has enabled this process's events. */
void connect_lttng(void);
