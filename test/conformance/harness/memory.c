/* This file tracks what a case has allocated, and puts guard bytes around its arrays on the
 * device. */
#include <stdlib.h>
#include <string.h>

#include "runner.h"

#define LINE 64
#define GUARD_BYTES 256

typedef struct held {
  void (*release)(tote_context *owner, void *object);
  tote_context *owner;
  void *object;
  struct held *earlier;
} held;

/* An allocation on the device, of which only [begin, end) may change. */
typedef struct block {
  tote_buffer device;
  uint8_t *expected;
  int64_t begin, end;
} block;

static held *latest;
static placement current_placement;

void place_arrays(placement how) { current_placement = how; }

void defer(void (*release)(tote_context *owner, void *object), void *object) {
  held *added = malloc(sizeof *added);
  CHECK(added);
  *added = (held){release, context(), object, latest};
  latest = added;
}

static void free_host(tote_context *owner, void *object) {
  (void)owner;
  free(object);
}

void *host_array(int64_t count, size_t size) {
  void *data = calloc(count ? (size_t)count : 1, size);
  CHECK_THAT(data, "no host memory for %lld elements", (long long)count);
  defer(free_host, data);
  return data;
}

static void free_block(tote_context *owner, void *object) {
  tote_free(owner, &((block *)object)->device);
}

/* `content.data` may be NULL, which leaves the array full of GUARD_BYTE. */
static tote_buffer place(tote_view content, bool writable) {
  if (content.count == 0) return (tote_buffer){.type = content.type};
  int64_t bytes = bytes_of(content), size = tote_type_size(content.type);
  if (content.type == TOTE_BYTE && writable) size = 4; /* what tables need */
  int64_t total = (bytes + LINE - 1) / LINE * LINE + 2 * GUARD_BYTES;
  int64_t begin = GUARD_BYTES;
  if (current_placement == PLACE_ALONE)
    begin = 0, total = bytes;
  else if (current_placement == PLACE_SKEWED)
    begin += size;
  else if (current_placement == PLACE_AT_END || !writable)
    begin = (total - bytes) / size * size;

  block *b = host_array(1, sizeof *b);
  b->expected = memset(host_array(total, 1), GUARD_BYTE, (size_t)total);
  if (content.data) memcpy(b->expected + begin, content.data, (size_t)bytes);
  if (writable) b->begin = begin, b->end = begin + bytes;
  OK(tote_alloc(context(), TOTE_BYTE, total, &b->device));
  defer(free_block, b);
  OK(tote_copy(context(), b->device.data, b->expected, total));
  return (tote_buffer){(char *)b->device.data + begin, content.count, content.type};
}

tote_buffer device_buffer(tote_type type, int64_t count) {
  return place((tote_view){NULL, count, type}, true);
}

tote_buffer part_of(tote_buffer buffer, int64_t byte_offset, tote_type type, int64_t count) {
  return (tote_buffer){(char *)buffer.data + byte_offset, count, type};
}

tote_view upload(tote_view host) { return tote_view_of(place(host, false)); }
tote_buffer upload_writable(tote_view host) { return place(host, true); }

tote_view download(tote_buffer device) {
  tote_buffer host = host_buffer(device.type, device.count);
  if (device.count) OK(tote_copy(context(), host.data, device.data, bytes_of(tote_view_of(host))));
  return tote_view_of(host);
}

static void check_range(const block *b, int64_t begin, int64_t end) {
  tote_view now = download((tote_buffer){(char *)b->device.data + begin, end - begin, TOTE_BYTE});
  CHECK_THAT(same_bits(now, (tote_view){b->expected + begin, end - begin, TOTE_BYTE}),
             "%s, in an allocation of %lld bytes",
             !b->end ? "an input was written to"
                     : (begin ? "a write past an array" : "a write before an array"),
             (long long)b->device.count);
}

void release_all(void) {
  for (const held *h = latest; h; h = h->earlier) {
    if (h->release != free_block) continue;
    const block *b = h->object;
    check_range(b, 0, b->begin);
    check_range(b, b->end, b->device.count);
  }
  free_all();
}

void free_all(void) {
  use_context(NULL);
  place_arrays(PLACE_ALIGNED);
  while (latest) {
    held *h = latest;
    latest = h->earlier;
    h->release(h->owner, h->object);
    free(h);
  }
}
