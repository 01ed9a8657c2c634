/* Makes LTTng's probes faster. Include this ahead of the providers' headers, in the one file that is to hold their
 * probes.
 *
 * LTTng's probes make a call into its ring buffer for each field, which for a usual function costs half as much
 * again as the events themselves. The macros below make a probe gather its fields and write them at once. The bytes
 * are the same. They rely on how the probes are worded, so other versions go without. */
#pragma once

#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE

#include <lttng/ust-events.h>
#include <lttng/ust-ringbuffer-context.h>
#include <lttng/ust-version.h>
#include <string.h>

#if LTTNG_UST_MAJOR_VERSION == 2 && LTTNG_UST_MINOR_VERSION == 13 && !defined(LTTNG_UST_RING_BUFFER_NATURAL_ALIGN)

struct gathered {
  size_t used;
  char bytes[256];
};

static inline void write_gathered(struct lttng_ust_channel_buffer *channel, struct lttng_ust_ring_buffer_ctx *context,
                                  struct gathered *fields) {
  if (fields->used)
    channel->ops->event_write(context, fields->bytes, fields->used, 1);
  fields->used = 0;
}

__attribute__((noinline, unused)) static void gather_any(struct lttng_ust_channel_buffer *channel,
                                                         struct lttng_ust_ring_buffer_ctx *context,
                                                         struct gathered *fields, const void *data, size_t size) {
  if (size > sizeof fields->bytes - fields->used) {
    write_gathered(channel, context, fields);
    channel->ops->event_write(context, data, size, 1);
  } else if (size) {
    memcpy(fields->bytes + fields->used, data, size);
    fields->used += size;
  }
}

__attribute__((always_inline)) static inline void gather(struct lttng_ust_channel_buffer *channel,
                                                         struct lttng_ust_ring_buffer_ctx *context,
                                                         struct gathered *fields, const void *data, size_t size) {
  if (__builtin_constant_p(size) && size <= 8 && fields->used <= sizeof fields->bytes - 8) {
    memcpy(fields->bytes + fields->used, data, size);
    fields->used += size;
  } else {
    gather_any(channel, context, fields, data, size);
  }
}

/* Each of these follows `__chan->ops->`. */
#define event_reserve(context) \
  event_reserve(context);      \
  struct gathered fields;      \
  fields.used = 0
#define event_write(context, data, size, alignment) event_write ? gather(__chan, context, &fields, data, size) : (void)0
#define after_gathered(call, context, ...) \
  event_write ? write_gathered(__chan, context, &fields), __chan->ops->call(context, ##__VA_ARGS__) : (void)0
#define event_strcpy(...) after_gathered(event_strcpy, __VA_ARGS__)
#define event_pstrcpy_pad(...) after_gathered(event_pstrcpy_pad, __VA_ARGS__)
#define event_commit(context) after_gathered(event_commit, context)

#endif
