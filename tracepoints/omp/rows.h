/* Lists OpenMP's rows in the tally. An event's name cannot hold their colon, so it has two underscores there.
 *
 * Each list calls ROW(OMPT's number for the kind, name, the class of its entry event). Number 0 serves the kinds of
 * later versions. */
#pragma once

#include <stdint.h>

#define TARGET_ROWS(ROW, stem)               \
  ROW(0, stem, target)                       \
  ROW(1, stem##__target, target)             \
  ROW(2, stem##__enter_data, target)         \
  ROW(3, stem##__exit_data, target)          \
  ROW(4, stem##__update, target)             \
  ROW(9, stem##__nowait, target)             \
  ROW(10, stem##__enter_data_nowait, target) \
  ROW(11, stem##__exit_data_nowait, target)  \
  ROW(12, stem##__update_nowait, target)

#define DATA_OP_ROWS(ROW, stem)                        \
  ROW(0, stem, data_op)                                \
  ROW(1, stem##__alloc, data_op)                       \
  ROW(2, stem##__transfer_to_device, data_op)          \
  ROW(3, stem##__transfer_from_device, data_op)        \
  ROW(4, stem##__delete, data_op)                      \
  ROW(5, stem##__associate, data_op)                   \
  ROW(6, stem##__disassociate, data_op)                \
  ROW(17, stem##__alloc_async, data_op)                \
  ROW(18, stem##__transfer_to_device_async, data_op)   \
  ROW(19, stem##__transfer_from_device_async, data_op) \
  ROW(20, stem##__delete_async, data_op)

#define SYNC_ROWS(ROW, stem)                       \
  ROW(0, stem, host)                               \
  ROW(1, stem##__barrier, host)                    \
  ROW(2, stem##__barrier_implicit, host)           \
  ROW(3, stem##__barrier_explicit, host)           \
  ROW(4, stem##__barrier_implementation, host)     \
  ROW(5, stem##__taskwait, host)                   \
  ROW(6, stem##__taskgroup, host)                  \
  ROW(7, stem##__reduction, host)                  \
  ROW(8, stem##__barrier_implicit_workshare, host) \
  ROW(9, stem##__barrier_implicit_parallel, host)  \
  ROW(10, stem##__barrier_teams, host)

#define MUTEX_ROWS(ROW, stem)          \
  ROW(0, stem, host)                   \
  ROW(1, stem##__lock, host)           \
  ROW(2, stem##__test_lock, host)      \
  ROW(3, stem##__nest_lock, host)      \
  ROW(4, stem##__test_nest_lock, host) \
  ROW(5, stem##__critical, host)       \
  ROW(6, stem##__atomic, host)         \
  ROW(7, stem##__ordered, host)

#define ALL_ROWS(ROW)                                 \
  TARGET_ROWS(ROW, ompt_callback_target_emi)          \
  TARGET_ROWS(ROW, ompt_callback_target)              \
  DATA_OP_ROWS(ROW, ompt_callback_target_data_op_emi) \
  DATA_OP_ROWS(ROW, ompt_callback_target_data_op)     \
  ROW(0, ompt_callback_target_submit_emi, submit)     \
  ROW(0, ompt_callback_target_submit, submit)         \
  SYNC_ROWS(ROW, ompt_callback_sync_region)           \
  MUTEX_ROWS(ROW, ompt_callback_mutex_acquire)        \
  ROW(0, ompt_callback_parallel, host)                \
  ROW(0, ompt_callback_implicit_task, host)           \
  ROW(0, ompt_callback_work, host)                    \
  ROW(0, ompt_callback_masked, host)

#define ROW_NAME(kind, name, class) name,
enum row { ALL_ROWS(ROW_NAME) ROW_COUNT };

#define ROW_IF_KIND(number, name, class) (number && row_kind == number) ? name:
#define ROW_OF_KIND(LIST, stem, kind) \
  ({                                  \
    int row_kind = kind;              \
    LIST(ROW_IF_KIND, stem) stem;     \
  })

/* What an entry event may record, under OMPT's names. */
struct arguments {
  const void *codeptr_ra, *src_addr, *dest_addr;
  int32_t device_num, src_device_num, dest_device_num;
  uint32_t requested_num_teams;
  uint32_t stack; /* ours, which scopes.c fills in */
  uint64_t bytes;
};

struct transfer {
  uint64_t start, bytes;
  uint8_t optype, is_emi, source, destination;
};
