/* This file makes a call's tensors, and turns them into the arrays that libtote takes. */
#include <stdio.h>

#include "call.h"
#include "pool.h"

static void delete_tensor(void *owned) { torch.aoti_torch_delete_tensor_object(owned); }

tensor *adopt(call *c, handle owned, const char *name) {
  defer(c, delete_tensor, owned);
  tensor *t = SCRATCH(c, tensor, 1);
  *t = (tensor){.handle = owned, .name = name};
  return t;
}

void describe(call *c, tensor *t) {
  const void *data = NULL;
  const bool failed = torch.torch_get_const_data_ptr(t->handle, &data) ||
                      torch.aoti_torch_get_dim(t->handle, &t->shape.count) ||
                      torch.aoti_torch_get_sizes(t->handle, &t->shape.at) ||
                      torch.aoti_torch_get_dtype(t->handle, &t->dtype) ||
                      torch.aoti_torch_get_device_type(t->handle, &t->device.type) ||
                      torch.aoti_torch_is_contiguous(t->handle, &t->is_packed);
  t->data = (void *)data;
  t->count = failed ? 0 : product(c, t->shape);
  REQUIRE(c, !failed && (data || !t->count), "%s has no memory of its own; pass a dense tensor",
          t->name);
  t->device.index = -1;
  if (t->device.type != torch.cpu) torch.aoti_torch_get_device_index(t->handle, &t->device.index);
  if ((uintptr_t)data % 8 && (uintptr_t)data % (uintptr_t)element_size(t->dtype))
    t->is_packed = false;
}

static const int64_t *packed_strides(call *c, ints shape) {
  int64_t *strides = SCRATCH(c, int64_t, shape.count), stride = 1;
  for (int64_t d = shape.count - 1; d >= 0; d--) {
    REQUIRE(c, shape.at[d] >= 0, "a result would have the shape %s; pass no negative size",
            show(c, shape));
    strides[d] = stride;
    stride = times(c, stride, shape.at[d] ? shape.at[d] : 1);
  }
  return strides;
}

handle share(call *c, const tensor *t) {
  handle made = NULL;
  const int32_t failed =
      t->is_reshaped
          ? torch.aoti_torch__reinterpret_tensor(t->handle, t->shape.count, t->shape.at,
                                                 packed_strides(c, t->shape), t->skipped, &made)
          : torch.aoti_torch_new_tensor_handle(t->handle, &made);
  if (failed) fail(c, TOTE_OUT_OF_MEMORY, "out of memory for a tensor's handle");
  return made;
}

int64_t size(call *c, const tensor *t, int64_t dimension) {
  const int64_t needed = dimension < 0 ? -dimension : dimension + 1;
  REQUIRE(c, t->shape.count >= needed, "%s is %s; give it %" PRId64 " or more dimensions", t->name,
          show(c, t->shape), needed);
  return t->shape.at[dimension < 0 ? t->shape.count + dimension : dimension];
}

/* Returns the tensor of a handle that was just made on the call's device. */
static tensor *adopt_result(call *c, handle made, int32_t dtype, ints shape) {
  tensor *t = adopt(c, made, "a result");
  torch.torch_get_mutable_data_ptr(made, &t->data);
  torch.aoti_torch_get_sizes(made, &t->shape.at);
  t->shape.count = shape.count;
  t->count = product(c, shape);
  t->dtype = dtype;
  t->device = c->device;
  t->is_packed = true;
  return t;
}

tensor *empty(call *c, int32_t dtype, ints shape) {
  handle made = NULL;
  if (torch.aoti_torch_empty_strided(shape.count, shape.at, packed_strides(c, shape), dtype,
                                     c->device.type, c->device.index, &made))
    fail(c, TOTE_OUT_OF_MEMORY, "out of memory for a %s tensor of the shape %s", dtype_name(dtype),
         show(c, shape));
  return adopt_result(c, made, dtype, shape);
}

static void give_back(void *data, void *unused) {
  (void)unused;
  tote_torch_give_back(data);
}

tensor *pooled_empty(call *c, int32_t dtype, ints shape) {
  const int64_t bytes = times(c, product(c, shape), element_size(dtype));
  if (bytes < LARGE_RESULT || c->device.type != torch.cpu) return empty(c, dtype, shape);
  const int64_t *strides = packed_strides(c, shape);
  void *data = tote_torch_take(bytes);
  handle made = NULL;
  if (!data || torch.torch_from_blob(data, shape.count, shape.at, strides, 0, dtype, torch.cpu, -1,
                                     &made, torch.strided, NULL, 0, give_back, NULL))
    return empty(c, dtype, shape);
  return adopt_result(c, made, dtype, shape);
}

tensor *zeroed(call *c, tensor *t) {
  if (torch.aoti_torch_zero_(t->handle)) fail(c, TOTE_DEVICE_ERROR, "could not clear %s", t->name);
  return t;
}

void assign(call *c, const tensor *to, const tensor *from) {
  handle source = from->is_reshaped ? adopt(c, share(c, from), from->name)->handle : from->handle;
  REQUIRE(c, !torch.aoti_torch_copy_(to->handle, source, 0), "PyTorch could not copy %s to %s",
          from->name, to->name);
}

tensor *copy_of(call *c, const tensor *t) {
  enum { FEW_BYTES = 32 << 10 }; /* which take less time to copy than PyTorch takes to start */
  tensor *copy = empty(c, t->dtype, t->shape);
  const int64_t bytes = t->count * element_size(t->dtype);
  const bool on_host = t->device.type == torch.cpu && c->device.type == torch.cpu;
  if (on_host && t->is_packed && bytes && bytes <= FEW_BYTES)
    memcpy(copy->data, t->data, (size_t)bytes);
  else
    assign(c, copy, t);
  copy->name = t->name;
  return copy;
}

tensor *pinned_copy_of(call *c, const tensor *t) {
  handle made = NULL;
  if (torch.aoti_torch_empty_strided_pinned(
          t->shape.count, t->shape.at, packed_strides(c, t->shape), t->dtype, torch.cpu, -1, &made))
    fail(c, TOTE_OUT_OF_MEMORY, "could not pin a result's memory; that takes a GPU");
  tensor *copy = adopt(c, made, t->name);
  describe(c, copy);
  assign(c, copy, t);
  return copy;
}

tensor *packed(call *c, tensor *t) {
  require_on_device(c, t);
  if (t->is_packed) return t;
  tensor *copy = pooled_empty(c, t->dtype, t->shape);
  assign(c, copy, t);
  copy->name = t->name;
  return copy;
}

tensor *reshape(call *c, tensor *t, ints shape) {
  if (equal(t->shape, shape)) return t;
  REQUIRE(c, product(c, shape) == t->count, "%s is %s; give it the elements of %s", t->name,
          show(c, t->shape), show(c, shape));
  tensor *same = SCRATCH(c, tensor, 1);
  *same = *packed(c, t);
  same->shape = concat(c, shape, (ints){0});
  same->is_reshaped = true;
  return same;
}

tensor *slice_rows(call *c, tensor *t, int64_t first, int64_t end) {
  const int64_t rows = size(c, t, 0), width = product(c, row_shape(t));
  REQUIRE(c, 0 <= first && first <= end && end <= rows,
          "%s has %" PRId64 " rows; it lacks those from %" PRId64 " to %" PRId64, t->name, rows,
          first, end);
  if (end - first == rows) return t;
  tensor *part = SCRATCH(c, tensor, 1);
  *part = *packed(c, t);
  if (t->count) part->data = (char *)part->data + first * width * element_size(t->dtype);
  part->skipped += first * width;
  part->count = (end - first) * width;
  part->shape = with_rows(c, end - first, t);
  part->is_reshaped = true;
  return part;
}

tensor *temporary(call *c, int32_t dtype, ints shape) {
  if (c->device.type != torch.cpu) return empty(c, dtype, shape);
  tensor *t = SCRATCH(c, tensor, 1);
  *t = (tensor){.name = "an array",
                .count = product(c, shape),
                .shape = concat(c, shape, (ints){0}),
                .dtype = dtype,
                .device = c->device,
                .is_packed = true};
  t->data = scratch(c, t->count, (size_t)element_size(dtype));
  return t;
}

tensor *from_host(call *c, int32_t dtype, ints shape, const void *data) {
  tensor *t = temporary(c, dtype, shape);
  check(c, tote_copy(context(c), t->data, data, t->count * element_size(dtype)));
  return t;
}

tensor *tensor_of(call *c, ints list) {
  return from_host(c, torch.int64, INTS(list.count), list.at);
}

ints host_ints(call *c, tensor *t) {
  const int type = type_of(t->dtype);
  REQUIRE(c, type == TOTE_INT32 || type == TOTE_INT64 || type == TOTE_BYTE,
          "%s is %s; convert it to int32 or int64", t->name, dtype_name(t->dtype));
  if (t->device.type != torch.cpu || !t->is_packed) {
    const device own = c->device;
    if (t->device.type != torch.cpu) check(c, tote_synchronize(context(c)));
    c->device = (device){torch.cpu, -1};
    t = copy_of(c, t);
    c->device = own;
  }
  if (type == TOTE_INT64 && t->count) return (ints){t->count, t->data};
  int64_t *wide = SCRATCH(c, int64_t, t->count);
  for (int64_t i = 0; i < t->count; i++)
    wide[i] = type == TOTE_INT32 ? ((const int32_t *)t->data)[i] : ((const uint8_t *)t->data)[i];
  return (ints){t->count, wide};
}

int type_of(int32_t dtype) {
  return dtype == torch.int64                             ? TOTE_INT64
         : dtype == torch.int32                           ? TOTE_INT32
         : dtype == torch.float32                         ? TOTE_FP32
         : dtype == torch.float16                         ? TOTE_FP16
         : dtype == torch.bfloat16                        ? TOTE_BF16
         : dtype == torch.float64                         ? TOTE_FP64
         : dtype == torch.uint8 || dtype == torch.boolean ? TOTE_BYTE
                                                          : -1;
}

const char *dtype_name(int32_t dtype) {
#define NAME_IF(name)                                                                              \
  if (dtype == torch.name) return "torch." #name
  NAME_IF(float32);
  NAME_IF(float16);
  NAME_IF(bfloat16);
  NAME_IF(float64);
  NAME_IF(int64);
  NAME_IF(int32);
  NAME_IF(int16);
  NAME_IF(int8);
  NAME_IF(uint8);
  return dtype == torch.boolean ? "torch.bool" : "of a type that Tote lacks";
}

static const char *device_name(call *c, device where) {
  enum { ROOM = 32 };
  if (where.type != torch.cuda) return where.type == torch.cpu ? "cpu" : "another kind of device";
  char *name = scratch(c, ROOM, 1);
  snprintf(name, ROOM, "cuda:%d", where.index);
  return name;
}

void require_on_device(call *c, const tensor *t) {
  REQUIRE(c, same_device(t->device, c->device),
          "%s is on %s, but the call on %s; move them to one device", t->name,
          device_name(c, t->device), device_name(c, c->device));
}

static tote_view view_as(call *c, tensor *t, int type) {
  REQUIRE(c, type >= 0, "%s is %s; convert it to float32, float16, bfloat16, int32 or int64",
          t->name, dtype_name(t->dtype));
  return (tote_view){packed(c, t)->data, t->count, (tote_type)type};
}

tote_view view(call *c, tensor *t) { return t ? view_as(c, t, type_of(t->dtype)) : (tote_view){0}; }

tote_view raw_view(call *c, tensor *t) {
  if (!t || type_of(t->dtype) >= 0) return view(c, t);
  const int64_t bytes = element_size(t->dtype);
  return view_as(c, t,
                 bytes == 1   ? TOTE_BYTE
                 : bytes == 2 ? TOTE_FP16
                 : bytes == 4 ? TOTE_INT32
                 : bytes == 8 ? TOTE_INT64
                              : -1);
}

tote_view view_of_ints(call *c, tensor *t) {
  REQUIRE(c, t->dtype == torch.int32 || t->dtype == torch.int64,
          "%s is %s; convert it to int32 or int64", t->name, dtype_name(t->dtype));
  return view(c, t);
}

tensor *own_memory(call *c, tensor *t) {
  REQUIRE(c, t->is_packed, "%s is written in place; pass it contiguous", t->name);
  /* A lazy clone gets memory of its own here. */
  if (torch.torch_get_mutable_data_ptr(t->handle, &t->data))
    fail(c, TOTE_OUT_OF_MEMORY, "out of memory for a copy of %s", t->name);
  return t;
}

static tote_buffer writable(tote_view v) { return (tote_buffer){(void *)v.data, v.count, v.type}; }

tote_buffer buffer(call *c, tensor *t) { return writable(view(c, t)); }

tote_buffer raw_buffer(call *c, tensor *t) { return writable(raw_view(c, t)); }
