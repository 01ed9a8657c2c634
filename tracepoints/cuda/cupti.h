/* What we use of CUPTI 12 and 13. Their records grow from release to release, but these fields have not moved. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { CUPTI_OK = 0, CUPTI_UNSUPPORTED = 27, CUPTI_HAS_A_SUBSCRIBER = 39 };
enum { CUPTI_OLDEST_MAJOR = 12, CUPTI_NEWEST_MAJOR = 13 };
enum { CUPTI_OLDEST_VERSION = 18, CUPTI_VERSION_12_6 = 24, CUPTI_NEXT_MAJOR_VERSION = 140000 };
enum { CUPTI_DRIVER_DOMAIN = 1, CUPTI_CALL_ENTERS = 0, CUPTI_FLUSH_FORCED = 1 };

/* CUPTI has another kind for kernels, which makes them run one at a time. */
enum cupti_kind { CUPTI_COPY = 1, CUPTI_FILL = 2, CUPTI_KERNEL = 10, CUPTI_PEER_COPY = 22 };

enum cupti_memory { CUPTI_PAGEABLE = 1, CUPTI_PINNED = 2, CUPTI_MANAGED = 5, CUPTI_MANAGED_STATIC = 7 };

struct cupti_call {
  uint32_t site;
  char unused[60];
  uint32_t correlation;
};

struct cupti_kernel {
  uint32_t kind;
  char unused1[12];
  uint64_t start, end, unused2;
  uint32_t device, context, stream, grid[3], block[3];
  char unused3[16];
  uint32_t correlation;
  uint64_t unused4;
  const char *name;
};

/* A copy, a peer copy or a fill. */
struct cupti_transfer {
  uint32_t kind;
  uint8_t unused1, source, destination, unused2; /* not of a fill */
  uint64_t bytes, start, end;
  uint32_t device, context, stream;
  uint32_t correlation; /* not of a peer copy */
  uint16_t unused3, filled_memory;
  char unused4[8];
  uint32_t peer_correlation;
};

typedef void cupti_on_call(void *user_data, int domain, uint32_t id, const struct cupti_call *);
typedef void cupti_on_request(uint8_t **buffer, size_t *size, size_t *most_records);
typedef void cupti_on_delivery(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);

/* Each name follows "cupti". */
#define CUPTI_FUNCTIONS(F)                                              \
  F(GetVersion, uint32_t *)                                             \
  F(GetResultString, int, const char **)                                \
  F(GetCallbackName, int, uint32_t, const char **)                      \
  F(Subscribe, void **, cupti_on_call *, void *)                        \
  F(Unsubscribe, void *)                                                \
  F(EnableCallback, uint32_t, void *, int, uint32_t)                    \
  F(EnableDomain, uint32_t, void *, int)                                \
  F(GetTimestamp, uint64_t *)                                           \
  F(ActivityRegisterCallbacks, cupti_on_request *, cupti_on_delivery *) \
  F(ActivityEnable, int)                                                \
  F(ActivityDisable, int)                                               \
  F(ActivityFlushAll, uint32_t)                                         \
  F(ActivityGetNextRecord, uint8_t *, size_t, void **)                  \
  F(ActivityGetNumDroppedRecords, void *, uint32_t, size_t *)           \
  F(Finalize, void)

struct cupti {
#define F(name, ...) int (*name)(__VA_ARGS__);
  CUPTI_FUNCTIONS(F)
#undef F
};
