// Sluice streams weights from host memory to a Vulkan GPU while it computes, and measures any
// region of code with a timer and CPU counters.
//
// These conventions hold for every function, unless its comment says otherwise:
//
// - Errors. A function returns SLUICE_OK or an error, and sluice_last_error() names the cause.
//   Outputs are written only on success.
// - Pointers. They must not be NULL, and are used only during the call. Host memory of size 0 and
//   arrays of length 0 may be NULL.
// - Handles. The caller owns what a _create, _open, _adopt, _register or _wrap function gives, and
//   frees it with the matching _destroy, in any order and with work in flight. Destroying NULL does
//   nothing.
// - Threads. Any number of threads may use a handle at once, until one of them destroys it.
//   After fork, the child gets an error from the parent's handles. If the parent had tried to list,
//   make or adopt a device, the child cannot do so.
// - Structs. Zero a struct that starts with struct_size, and set that field to its sizeof, for
//   outputs too. A zero field means the default. An older library zeroes the outputs that it lacks,
//   and refuses a field that is set (UNSUPPORTED) or a constant (INVALID_ARGUMENT) that it lacks.
// - Units. Sizes and offsets count bytes. Times are seconds, unless their name ends in _ns.
// - Order. A call that takes `after` and `done` returns at once. Its work starts once `after` is
//   reached (NULL: now), and has ended when `done` is. Nothing else orders two calls. `done` always
//   implies `after`, at size 0 too, and the two may be one variable. If `after` is on a timeline of
//   the host's, that semaphore must live until `done`.
//
// Made by cbindgen from src/ffi: run `./dev header` after a change there.

#ifndef SLUICE_H
#define SLUICE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Version ------------------------------------------------------------------------------------

// The release that this header is from. A later release has all that an earlier one has,
// unless the changelog gives an upgrade step.
#define SLUICE_VERSION_MAJOR 0
#define SLUICE_VERSION_MINOR 2
#define SLUICE_VERSION_PATCH 0
// The three as one number, which rises with each release: major * 1,000,000 + minor * 1,000 + patch.
#define SLUICE_VERSION 2000

// The `SLUICE_VERSION` of the library that is loaded.
uint32_t sluice_version(void);

// ---- Errors -------------------------------------------------------------------------------------

// `SLUICE_OK`, or one of `SLUICE_ERROR_...`. Later releases may add errors.
typedef int32_t sluice_status;

// The call succeeded.
#define SLUICE_OK 0

// An argument or setting is wrong. Nothing was changed.
#define SLUICE_ERROR_INVALID_ARGUMENT 1
// The call does not fit the handle's state. Nothing was changed.
#define SLUICE_ERROR_INVALID_STATE 2
// The counter was never asked for.
#define SLUICE_ERROR_NOT_ENABLED 3
// The counter was asked for, and this machine cannot count it.
#define SLUICE_ERROR_UNAVAILABLE 4
// The time ran out. The work goes on.
#define SLUICE_ERROR_TIMEOUT 5
// GPU or host memory ran out. The device stays usable.
#define SLUICE_ERROR_OUT_OF_MEMORY 6
// There is no Vulkan driver, or no device that Sluice can use.
#define SLUICE_ERROR_NO_DEVICE 7
// The device, or this release of Sluice, cannot do what was asked.
#define SLUICE_ERROR_UNSUPPORTED 8
// The device has failed for good. Its unfinished work is void, and it can only be destroyed.
// For a point after a `sluice_copy`, it may be the copy's other device.
#define SLUICE_ERROR_DEVICE_FAILED 9
// A fault in Sluice.
#define SLUICE_ERROR_INTERNAL 10
// A file could not be read or written.
#define SLUICE_ERROR_IO 11
// A function of the host's asked to stop.
#define SLUICE_ERROR_CANCELLED 12

// This thread's last failure: its cause and, where there is one, its cure. Never NULL.
//
// The text is Sluice's, and is valid until this thread's next failing call.
const char *sluice_last_error(void);

// ---- Devices ------------------------------------------------------------------------------------

// A GPU with memory of its own.
#define SLUICE_ADAPTER_DISCRETE 1
// A GPU that shares the host's memory.
#define SLUICE_ADAPTER_INTEGRATED 2
// A GPU passed into a virtual machine.
#define SLUICE_ADAPTER_VIRTUAL 3
// A driver that runs on the CPU.
#define SLUICE_ADAPTER_CPU 4
// An adapter of no other kind.
#define SLUICE_ADAPTER_OTHER 5

// The machine's physical devices, as they were when the list was made.
typedef struct sluice_adapter_list sluice_adapter_list;

// A physical device. Its strings live as long as the handle that gave it.
typedef struct sluice_adapter_info {
  uint32_t struct_size;
  // Its place in the list.
  uint32_t index;
  // One of `SLUICE_ADAPTER_...`.
  uint32_t kind;
  // Its Vulkan version, packed as by `VK_MAKE_API_VERSION`.
  uint32_t api_version;
  // The size of its largest device-local heap.
  uint64_t memory_size;
  const char *name;
  // The driver's name and version.
  const char *driver;
  // Why Sluice cannot use it, or NULL if it can.
  const char *unusable;
} sluice_adapter_info;

// Lists the physical devices, and gives their number in `count`. With none, it fails with
// `SLUICE_ERROR_NO_DEVICE`.
sluice_status sluice_adapter_list_create(sluice_adapter_list **list, uint32_t *count);

// Describes the adapter at `index`.
sluice_status sluice_adapter_list_get(const sluice_adapter_list *list,
                                      uint32_t index,
                                      sluice_adapter_info *info);

// Frees the list and its strings.
void sluice_adapter_list_destroy(sluice_adapter_list *list);

// A transfer-only queue family: a DMA engine.
#define SLUICE_QUEUE_DEDICATED 1
// A graphics or compute family other than the one that computes.
#define SLUICE_QUEUE_OTHER_FAMILY 2
// A second queue of the family that computes.
#define SLUICE_QUEUE_SAME_FAMILY 3
// The compute queue itself.
#define SLUICE_QUEUE_COMPUTE 4

// The GPU shares the host's memory, and copies that buy nothing are skipped.
#define SLUICE_FEATURE_UNIFIED_MEMORY 1
// The host's own memory can be pinned.
#define SLUICE_FEATURE_HOST_IMPORT 2
// Matmuls of 16-bit and quantised weights use cooperative matrices.
#define SLUICE_FEATURE_COOPERATIVE_MATRICES 4
// Weights from files are kept in pinned memory.
#define SLUICE_FEATURE_RAM_CACHE 8

// The device has failed.
#define SLUICE_LOG_ERROR 1
// Something works, but slower than was asked for.
#define SLUICE_LOG_WARNING 2
// A choice that Sluice made.
#define SLUICE_LOG_INFO 3

// Takes one line, valid during the call. `level` is one of `SLUICE_LOG_...`.
// Any thread may call it, several at once. It must not call Sluice.
typedef void (*sluice_log_fn)(void *user, uint32_t level, const char *message);

// A GPU with its queues, staging memory and threads.
typedef struct sluice_device sluice_device;

// How to make a device. A zero field is read from the environment variable that it names, and
// otherwise takes its default.
typedef struct sluice_device_desc {
  uint32_t struct_size;
  // One of `SLUICE_QUEUE_...`. Default: the first of them that the device has. `SLUICE_TRANSFER_QUEUE`.
  uint32_t transfer_queue;
  // An adapter's index in decimal, or a part of its name. Default: the best one. `SLUICE_DEVICE`.
  const char *adapter;
  // Threads that fill staging memory, never more than the usable CPUs.
  // Default: all but one of those, and at most 8. `SLUICE_WORKERS`.
  uint32_t workers;
  // The `SLUICE_FEATURE_...` bits not to use.
  uint32_t disabled_features;
  // Bytes of pinned staging memory, 64 KiB or more. `SLUICE_STAGING`.
  uint64_t staging_size;
  // Takes Sluice's messages until the device is destroyed. Default: they are dropped.
  sluice_log_fn log;
  // Passed to `log`.
  void *log_user;
  // The most pinned memory for weights from files. It never takes more than the machine can spare,
  // which is also the default. `SLUICE_RAM`.
  uint64_t ram_size;
} sluice_device_desc;

// What a device uses, and why.
typedef struct sluice_device_info {
  uint32_t struct_size;
  // The `SLUICE_FEATURE_...` bits in use.
  uint32_t features;
  uint32_t compute_family;
  uint32_t compute_index;
  uint32_t transfer_family;
  uint32_t transfer_index;
  // One of `SLUICE_QUEUE_...`.
  uint32_t transfer_queue;
  uint32_t workers;
  // Why that queue carries transfers. Lives as long as the device.
  const char *transfer_reason;
  uint64_t staging_size;
  // The size limit of one buffer.
  uint64_t max_buffer_size;
  // Bit `1 << SLUICE_TYPE_...` is set for each type whose matmuls use cooperative matrices.
  uint64_t cooperative_types;
} sluice_device_info;

// Bytes of the transfers that have started since the device was made, those of streams included.
typedef struct sluice_device_stats {
  uint32_t struct_size;
  uint32_t reserved;
  uint64_t uploaded_bytes;
  uint64_t downloaded_bytes;
  // Of both, those that the GPU copied from or to pinned memory.
  uint64_t direct_bytes;
  // Of both, those that went through staging.
  uint64_t staged_bytes;
  // Of both, those that the CPU copied in unified memory.
  uint64_t in_place_bytes;
  // The uploads from files, by where their bytes were found. A hit is one tensor of an expert, or
  // a piece of a weight.
  uint64_t ram_cache_hits;
  uint64_t ram_cache_bytes;
  uint64_t page_cache_hits;
  uint64_t page_cache_bytes;
  uint64_t disk_hits;
  uint64_t disk_bytes;
} sluice_device_stats;

// Makes a Vulkan device of Sluice's own. `desc` may be NULL.
sluice_status sluice_device_create(const sluice_device_desc *desc, sluice_device **out);

// Describes the device's adapter.
sluice_status sluice_device_get_adapter(const sluice_device *device, sluice_adapter_info *info);

// Says what the device uses, and why.
sluice_status sluice_device_get_info(const sluice_device *device, sluice_device_info *info);

// Gives the bytes moved so far, by direction, by route and by where files' bytes were found.
sluice_status sluice_device_get_stats(const sluice_device *device, sluice_device_stats *stats);

// Sends the transfers of later calls over `queue`, one of `SLUICE_QUEUE_...`.
// Fails with `SLUICE_ERROR_UNSUPPORTED` if the device has no such queue.
// An exclusive buffer keeps the queue family that was in force when it was wrapped.
sluice_status sluice_device_set_transfer_queue(sluice_device *device, uint32_t queue);

// Cancels the work that has not started, waits for the rest, and frees every Vulkan object and
// thread. The host first completes its own submissions that use the device's buffers or points.
// Handles that outlive the device can only be destroyed, and memory that it pinned is gone.
// On a CPU driver it also waits for the host's other work on the queue; after 2 s it leaves a fence.
void sluice_device_destroy(sluice_device *device);

// What calibration applied.
typedef struct sluice_calibration {
  uint32_t struct_size;
  // One of `SLUICE_QUEUE_...`.
  uint32_t transfer_queue;
  uint32_t workers;
  uint32_t reserved;
  // Uploads from pinned memory, in 10^9 bytes per second.
  double link_gbps;
  // Uploads from ordinary memory, likewise.
  double upload_gbps;
  // A large matmul, in 10^9 operations per second.
  double matmul_gflops;
} sluice_calibration;

// Times each transfer queue under compute load and several numbers of workers, and applies the
// best. It blocks for about a second, and takes up to 256 MiB of GPU and of host memory meanwhile.
// Call it while the GPU is idle, before you wrap exclusive buffers. `result` may be NULL.
//
// A queue or a number of workers that the host or the environment has set is kept.
sluice_status sluice_device_calibrate(sluice_device *device, sluice_calibration *result);

// ---- Points -------------------------------------------------------------------------------------

// A timeout that never runs out.
#define SLUICE_FOREVER UINT64_MAX

// A timeline `VkSemaphore` and a value on it. All zero is a point that is already reached.
//
// Sluice's own points always have a semaphore, and stay valid until their device is destroyed.
// Wait on them in your own submissions, but never signal or compare them.
typedef struct sluice_point {
  uint64_t semaphore;
  uint64_t value;
} sluice_point;

// Waits until `point`, Sluice's or the host's, is reached. A timeout of 0 only asks.
//
// A failed device signals its points so that nothing hangs. Call this before you trust a result:
// it gives `SLUICE_ERROR_DEVICE_FAILED` for such a point, once its memory is no longer touched.
sluice_status sluice_wait(sluice_device *device, const sluice_point *point, uint64_t timeout_ns);

// Waits until the work behind `point` is in a queue, or is done if the CPU ends it.
//
// Calls return before they submit. So flush a point before you wait for it on a queue that you
// share with Sluice, before you present, and before you wait for a queue or the device to be idle.
sluice_status sluice_flush(sluice_device *device, const sluice_point *point, uint64_t timeout_ns);

// Gives a point that is reached once all `count` points are. `done` may be one of them.
sluice_status sluice_join(sluice_device *device,
                          const sluice_point *points,
                          size_t count,
                          sluice_point *done);

// ---- Memory -------------------------------------------------------------------------------------

// A `VkBuffer` on a device.
typedef struct sluice_buffer sluice_buffer;

typedef struct sluice_buffer_info {
  uint32_t struct_size;
  uint32_t reserved;
  uint64_t size;
  // The `VkBuffer`, valid while the buffer and its device live.
  uint64_t vk_buffer;
} sluice_buffer_info;

// Makes a buffer in GPU memory, with undefined contents: one `VkBuffer` for storage and transfers,
// shared by all of the device's queue families. A size over `max_buffer_size` is an error.
sluice_status sluice_buffer_create(sluice_device *device, uint64_t size, sluice_buffer **out);

// Gives the buffer's size and its Vulkan handle.
sluice_status sluice_buffer_get_info(const sluice_buffer *buffer, sluice_buffer_info *info);

// Gives up the buffer. Its memory is freed once Sluice's work on it is done.
// On a buffer from `sluice_stream_acquire` or `sluice_experts_get_bank`, this does nothing.
void sluice_buffer_destroy(sluice_buffer *buffer);

// Host memory that the GPU copies directly. Its device's transfers and streams recognise it by
// address. To any other device it is ordinary memory, which the host must keep alive.
typedef struct sluice_pinned sluice_pinned;

typedef struct sluice_pinned_info {
  uint32_t struct_size;
  uint32_t reserved;
  void *data;
  uint64_t size;
  // NULL if the memory is pinned. Otherwise why it is not, for as long as the handle lives.
  const char *refusal;
} sluice_pinned_info;

// Allocates pinned memory with undefined contents, and gives its address in `data`.
// It is valid until the handle or the device is destroyed, and not in a child of `fork`.
sluice_status sluice_pinned_create(sluice_device *device,
                                   uint64_t size,
                                   void **data,
                                   sluice_pinned **out);

// Pins the whole pages of the host's own memory. The range must stay mapped until the handle is
// destroyed, and all of it until each transfer and stream that uses a part of it has ended.
//
// Memory that cannot be pinned, such as a mapped file, is no error: it goes through staging, and
// both the log and `sluice_pinned_get_info` say why.
sluice_status sluice_pinned_register(sluice_device *device,
                                     void *data,
                                     uint64_t size,
                                     sluice_pinned **out);

// Treats the host's `VkBuffer`, which is mapped at `data`, as pinned memory. It must be bound to
// coherent memory, and stay mapped as for `sluice_pinned_register`. Sluice never destroys it.
//
// `create_info` is its `VkBufferCreateInfo`. It needs both transfer usages, and must be shared
// with the family of each queue that Sluice was given.
sluice_status sluice_pinned_wrap(sluice_device *device,
                                 uint64_t vk_buffer,
                                 const void *create_info,
                                 void *data,
                                 sluice_pinned **out);

// Gives the range, and whether it is pinned.
sluice_status sluice_pinned_get_info(const sluice_pinned *pinned, sluice_pinned_info *info);

// Gives up the memory. It is freed or unpinned once the transfers and streams that use it have
// ended. A stream that goes on reads it through staging.
void sluice_pinned_destroy(sluice_pinned *pinned);

// ---- Files --------------------------------------------------------------------------------------

// A range of a file. Uploads, streams and expert caches of every device recognise its bytes by
// their addresses, and read them from the file.
typedef struct sluice_file sluice_file;

// Makes a source of `size` bytes from `offset` on in a regular file, or with a size of 0 of all the
// rest. The descriptor may be closed afterwards. The file must not be written while it is in use.
//
// `data` gets the address that stands for the first byte. Give it, or an address further in,
// wherever a call takes weights in host memory. A read that fails makes that work void, with
// `SLUICE_ERROR_IO`, and the device stays usable. The address is also a read-only mapping of the
// range, which Sluice never touches.
sluice_status sluice_file_create(int descriptor,
                                 uint64_t offset,
                                 uint64_t size,
                                 const void **data,
                                 sluice_file **out);

// Gives up the addresses. Transfers, streams and expert caches that have them keep the file open.
void sluice_file_destroy(sluice_file *file);

// What a device's RAM cache has taken and holds.
typedef struct sluice_ram_info {
  uint32_t struct_size;
  // 1 while it is still filling in the background.
  uint32_t is_filling;
  // The pinned memory that it has taken.
  uint64_t pinned_bytes;
  // The bytes of files that streams and expert caches send again and again.
  uint64_t wanted_bytes;
  // Those of them that it holds.
  uint64_t cached_bytes;
} sluice_ram_info;

// Says what the RAM cache has taken and holds.
sluice_status sluice_device_get_ram_info(const sluice_device *device, sluice_ram_info *info);

// ---- Models -------------------------------------------------------------------------------------

// The tensors and the metadata of a model. Every pointer that it gives lives as long as it does.
// It belongs to no device, and goes on working in the child of a fork.
typedef struct sluice_model sluice_model;

// The format of ggml and llama.cpp.
#define SLUICE_FORMAT_GGUF 1
// The format of Hugging Face's libraries.
#define SLUICE_FORMAT_SAFETENSORS 2

// What a model has.
typedef struct sluice_model_info {
  uint32_t struct_size;
  // One of `SLUICE_FORMAT_...`.
  uint32_t format;
  size_t tensor_count;
  // The keys of its metadata.
  size_t key_count;
} sluice_model_info;

// A tensor of a model.
typedef struct sluice_tensor_info {
  uint32_t struct_size;
  // One of `SLUICE_TYPE_...`, or 0 if the matmul lacks its type.
  uint32_t weight_type;
  // Tensors are numbered file by file, in the order of their bytes.
  size_t index;
  const char *name;
  // The format's name for its type, such as "Q4_K" or "F8_E4M3". A GGUF type that is newer than
  // this release is "number N", and its size is all up to the next tensor or the file's end.
  const char *type_name;
  // Its lengths, the outermost first in both formats: experts, rows, columns.
  const uint64_t *shape;
  size_t dimension_count;
  // Stands for its bytes in uploads, streams and expert caches: see `sluice_file_create`.
  const void *data;
  uint64_t size;
  // The file that holds it, and where in that it starts.
  const char *path;
  uint64_t offset;
} sluice_tensor_info;

// An integer of any width, signed or not, in `integer`.
#define SLUICE_VALUE_INTEGER 1
// An integer above `INT64_MAX`. Cast `integer` to `uint64_t`.
#define SLUICE_VALUE_LARGE_INTEGER 2
// A float of single or double precision, in `real`.
#define SLUICE_VALUE_FLOAT 3
// 0 or 1, in `integer`.
#define SLUICE_VALUE_BOOL 4
// `length` bytes at `text`, and then a NUL. A vocabulary's tokens may have NULs inside, and need
// not be UTF-8. Safetensors has only this kind.
#define SLUICE_VALUE_TEXT 5
// `length` items in `array`.
#define SLUICE_VALUE_ARRAY 6

// A list in a model's metadata. It is the model's.
typedef struct sluice_array sluice_array;

// A value of a model's metadata. The fields that its kind does not use are zero.
typedef struct sluice_value {
  uint32_t struct_size;
  // One of `SLUICE_VALUE_...`.
  uint32_t kind;
  // NULL for an item of an array.
  const char *key;
  int64_t integer;
  double real;
  const char *text;
  const sluice_array *array;
  size_t length;
} sluice_value;

// Opens a GGUF or safetensors file, any part or the index of a split one, or its folder. Only the
// headers are read. The files must not be written while they are in use.
//
// A file that is missing, cut off or damaged gives `SLUICE_ERROR_IO`.
sluice_status sluice_model_open(const char *path, sluice_model **out);

// Gives the format, and the numbers of tensors and keys.
sluice_status sluice_model_get_info(const sluice_model *model, sluice_model_info *info);

// Describes the tensor at `index`.
sluice_status sluice_model_get_tensor(const sluice_model *model,
                                      size_t index,
                                      sluice_tensor_info *info);

// Describes the tensor with this name. If there is none, it gives `SLUICE_ERROR_INVALID_ARGUMENT`.
sluice_status sluice_model_find_tensor(const sluice_model *model,
                                       const char *name,
                                       sluice_tensor_info *info);

// Reads `size` bytes from `offset` into the tensor at `index`. If the file has been cut short, it
// gives `SLUICE_ERROR_IO`, and may have filled a part of `destination`.
sluice_status sluice_model_read_tensor(const sluice_model *model,
                                       size_t index,
                                       uint64_t offset,
                                       void *destination,
                                       uint64_t size);

// Gives the key at `index`, with its value. Keys are sorted. Of several files, the first to have a
// key gives its value.
sluice_status sluice_model_get_value(const sluice_model *model, size_t index, sluice_value *value);

// Gives the value of this key. If there is none, it gives `SLUICE_ERROR_INVALID_ARGUMENT`.
sluice_status sluice_model_find_value(const sluice_model *model,
                                      const char *key,
                                      sluice_value *value);

// Gives the item at `index`, in constant time.
sluice_status sluice_array_get(const sluice_array *array, size_t index, sluice_value *item);

// Frees the model. Transfers, streams and expert caches that have its tensors keep their files open.
void sluice_model_destroy(sluice_model *model);

// ---- Transfers ----------------------------------------------------------------------------------

// A range of `dst`, and the host memory to fill it from.
typedef struct sluice_upload_region {
  sluice_buffer *dst;
  uint64_t offset;
  const void *src;
  uint64_t size;
} sluice_upload_region;

// A range of `src`, and the host memory to copy it to.
typedef struct sluice_download_region {
  sluice_buffer *src;
  uint64_t offset;
  void *dst;
  uint64_t size;
} sluice_download_region;

// Copies `size` bytes from `src` into `dst` at `offset`. Any size and alignment will do.
//
// `src` is read only between `after` and `done`, and must not be written then.
sluice_status sluice_upload(sluice_buffer *dst,
                            uint64_t offset,
                            const void *src,
                            uint64_t size,
                            const sluice_point *after,
                            sluice_point *done);

// Copies `size` bytes from `src` at `offset` into `dst`. Any size and alignment will do.
//
// `dst` is written only between `after` and `done`, and must not be used then.
sluice_status sluice_download(sluice_buffer *src,
                              uint64_t offset,
                              void *dst,
                              uint64_t size,
                              const sluice_point *after,
                              sluice_point *done);

// Many uploads with one `after` and one `done`. They run in any order, so no two may write the
// same bytes. If one is refused, none runs.
sluice_status sluice_upload_batch(sluice_device *device,
                                  const sluice_upload_region *regions,
                                  size_t count,
                                  const sluice_point *after,
                                  sluice_point *done);

// Many downloads, under the rules of `sluice_upload_batch`.
sluice_status sluice_download_batch(sluice_device *device,
                                    const sluice_download_region *regions,
                                    size_t count,
                                    const sluice_point *after,
                                    sluice_point *done);

// Copies `size` bytes between buffers, on one device or, through host memory, on two.
//
// `done` is on `dst`'s device. `after` is a point of Sluice's on either device, or one of the
// host's on `src`'s. If that device fails or is destroyed first, `done` is void, and so is all that
// follows it: `sluice_wait`, or a later call after such a point, gives `SLUICE_ERROR_DEVICE_FAILED`.
// Neither device fails because the other has.
sluice_status sluice_copy(sluice_buffer *dst,
                          uint64_t dst_offset,
                          sluice_buffer *src,
                          uint64_t src_offset,
                          uint64_t size,
                          const sluice_point *after,
                          sluice_point *done);

// ---- The weight stream --------------------------------------------------------------------------

// Sends every weight on every pass, even if the budget has room to keep it.
#define SLUICE_STREAM_NO_RESIDENT 1
// Prefetches nothing of a pass until its first weight is acquired, for a host that needs every
// core between passes.
#define SLUICE_STREAM_NO_WRAP 2

// Weights that pass through a bounded amount of GPU memory, again and again.
typedef struct sluice_stream sluice_stream;

// A weight in host memory: ordinary, mapped from a file, or pinned.
typedef struct sluice_weight {
  const void *data;
  uint64_t size;
} sluice_weight;

typedef struct sluice_stream_desc {
  uint32_t struct_size;
  // `SLUICE_STREAM_...` bits.
  uint32_t flags;
  // The weights in their order of use. The array is copied. The bytes must stay valid and
  // unchanged until the stream has ended: see `sluice_stream_destroy`.
  const sluice_weight *weights;
  size_t weight_count;
  // The most GPU memory to take. Default: the ring's size.
  uint64_t budget;
  // The part of the budget that streams; the rest keeps weights resident. Default: three times
  // the largest weight and at least 256 MiB, or the whole budget with `SLUICE_STREAM_NO_RESIDENT`.
  uint64_t ring_size;
  // Offsets are multiples of this power of two. They always suit a storage buffer binding.
  uint64_t alignment;
  // The host's own buffers, to be the whole ring in place of `ring_size`. They count against the
  // budget, and each must hold the largest weight. Their `VkBuffer`s must live until the stream has ended.
  sluice_buffer *const *ring_buffers;
  size_t ring_buffer_count;
  // The indices of the weights that get their room in turn, but no bytes until they are asked
  // for: see `sluice_stream_request`. `ring_buffers` must then have concurrent sharing.
  const size_t *on_demand;
  size_t on_demand_count;
  // NULL, or for each weight the bytes of a row, or 0. With that, a large weight streams in
  // pieces and may exceed the budget. Only `sluice_matmul` can then take it.
  // An on-demand weight is never cut.
  const uint64_t *row_sizes;
} sluice_stream_desc;

// Bytes of a weight.
typedef struct sluice_range {
  uint64_t offset;
  uint64_t size;
} sluice_range;

// Where an acquired weight is, until it is released. Only read it.
typedef struct sluice_slot {
  uint32_t struct_size;
  uint32_t reserved;
  // The stream's own handle, valid as long as the stream.
  sluice_buffer *buffer;
  // The same buffer, as a `VkBuffer`. For a weight that does not stream, it is none of the ring's.
  uint64_t vk_buffer;
  uint64_t offset;
  uint64_t size;
  // The point from which the weight may be read.
  sluice_point ready;
} sluice_slot;

typedef struct sluice_stream_info {
  uint32_t struct_size;
  uint32_t reserved;
  // The budget in force.
  uint64_t budget;
  // GPU memory taken by the ring.
  uint64_t ring_bytes;
  // GPU memory taken by resident weights.
  uint64_t resident_bytes;
  // The bytes that each pass sends after the first, with on-demand weights counted whole.
  uint64_t bytes_per_pass;
} sluice_stream_info;

// Takes GPU memory within the budget and starts to prefetch. After the last weight comes the
// first again. A weight larger than the budget, or than `max_buffer_size`, needs a row size.
sluice_status sluice_stream_create(sluice_device *device,
                                   const sluice_stream_desc *desc,
                                   sluice_stream **out);

// Starts to send these ranges of the on-demand weight at `index`, for its next acquire: some rows
// of an embedding table, say. Never blocks. The array is copied.
//
// Requests add up. The rest of the slot is undefined, unless no byte was requested: then the
// acquire sends all. Weights that are resident, or not on demand, are whole anyway.
//
// The bytes go once the weight has its room in the ring. They go again only if another order
// takes that room, or after a failed read.
sluice_status sluice_stream_request(sluice_stream *stream,
                                    size_t index,
                                    const sluice_range *ranges,
                                    size_t range_count);

// Takes the weight at `index`, which may still be on its way: wait for `slot->ready`. Never blocks.
//
// The order given at creation is the fast one, and a small deviation from it costs little. No order
// sends more than twice the bytes that are acquired, beyond one fill of the budget.
//
// Several weights may be held at once. If those leave no room for this one, the call fails with
// `SLUICE_ERROR_INVALID_STATE`.
sluice_status sluice_stream_acquire(sluice_stream *stream, size_t index, sluice_slot *slot);

// Gives the weight at `index` back. Its space is reused once `after` is reached, so pass the point
// at which its last reader is done. A semaphore of the host's must live until the stream has ended.
//
// Release only after you have submitted the work that signals `after`, since any later `ready` may
// wait for it. To put several weights in one submission, hold them all: when an acquire finds no
// room, submit, release them, and acquire again.
sluice_status sluice_stream_release(sluice_stream *stream, size_t index, const sluice_point *after);

// Says what the stream has taken of its budget, and what a pass sends.
sluice_status sluice_stream_get_info(const sluice_stream *stream, sluice_stream_info *info);

// Cancels the prefetches that have not started, and waits for the uploads that can finish without
// the host. Calls that were already given its weights still run. The host first completes its own
// submissions that read them.
//
// The stream has ended once this has returned, every `ready` that it gave out is reached, and
// every matmul that uses it is done. Only work that is blocked, by a point of the host's, a pause
// or another device, can make that later than the return.
void sluice_stream_destroy(sluice_stream *stream);

// ---- Matmuls ------------------------------------------------------------------------------------

// IEEE single precision.
#define SLUICE_TYPE_F32 1
// IEEE half precision.
#define SLUICE_TYPE_F16 2
// Bfloat16.
#define SLUICE_TYPE_BF16 3
// GGUF's Q8_0: 32 weights in 34 bytes.
#define SLUICE_TYPE_Q8_0 4
// GGUF's Q4_0: 32 weights in 18 bytes.
#define SLUICE_TYPE_Q4_0 5
// GGUF's Q4_K: 256 weights in 144 bytes.
#define SLUICE_TYPE_Q4_K 6
// GGUF's Q5_K: 256 weights in 176 bytes.
#define SLUICE_TYPE_Q5_K 7
// GGUF's Q6_K: 256 weights in 210 bytes.
#define SLUICE_TYPE_Q6_K 8
// GGUF's MXFP4: 32 weights in 17 bytes.
#define SLUICE_TYPE_MXFP4 9
// GGUF's Q2_K: 256 weights in 84 bytes.
#define SLUICE_TYPE_Q2_K 10
// GGUF's Q3_K: 256 weights in 110 bytes.
#define SLUICE_TYPE_Q3_K 11
// GGUF's Q4_1: 32 weights in 20 bytes.
#define SLUICE_TYPE_Q4_1 12
// GGUF's Q5_0: 32 weights in 22 bytes.
#define SLUICE_TYPE_Q5_0 13
// GGUF's Q5_1: 32 weights in 24 bytes.
#define SLUICE_TYPE_Q5_1 14
// GGUF's IQ4_NL: 32 weights in 18 bytes.
#define SLUICE_TYPE_IQ4_NL 15
// GGUF's IQ4_XS: 256 weights in 136 bytes.
#define SLUICE_TYPE_IQ4_XS 16
// GGUF's IQ3_XXS: 256 weights in 98 bytes.
#define SLUICE_TYPE_IQ3_XXS 17
// GGUF's IQ3_S: 256 weights in 110 bytes.
#define SLUICE_TYPE_IQ3_S 18
// GGUF's IQ2_XXS: 256 weights in 66 bytes.
#define SLUICE_TYPE_IQ2_XXS 19
// GGUF's IQ2_XS: 256 weights in 74 bytes.
#define SLUICE_TYPE_IQ2_XS 20
// GGUF's IQ2_S: 256 weights in 82 bytes.
#define SLUICE_TYPE_IQ2_S 21
// GGUF's NVFP4: 64 weights in 36 bytes.
#define SLUICE_TYPE_NVFP4 22

// Keeps x and the weights in F32. Without it, cooperative matrices round both to BF16 for BF16
// weights, and to F16 for F16 and quantised ones. That costs precision, but no range.
#define SLUICE_MATMUL_FULL_PRECISION 1

// `y[token][row]` is the sum over `k` of `W[row][k] * x[token][k]`, accumulated in F32.
//
// All three are dense and row-major, and x and y are F32. Offsets are multiples of 4 for F32,
// Q2_K, Q4_1, Q5_1, IQ4_XS and NVFP4, of 1 for MXFP4, and otherwise of 2. y must not overlap the
// others.
typedef struct sluice_matmul_desc {
  uint32_t struct_size;
  // `SLUICE_MATMUL_...` bits.
  uint32_t flags;
  // One of `SLUICE_TYPE_...`.
  uint32_t weight_type;
  uint32_t reserved;
  uint64_t rows;
  uint64_t columns;
  // The number of tokens.
  uint64_t batch;
  // For W in host memory: its stream. The call acquires and releases the weight.
  sluice_stream *stream;
  size_t weight_index;
  // For W on the GPU: its buffer. Set either these two or the two above.
  sluice_buffer *weights;
  uint64_t weights_offset;
  sluice_buffer *x;
  uint64_t x_offset;
  sluice_buffer *y;
  uint64_t y_offset;
} sluice_matmul_desc;

// Gives the bytes of a row of one of `SLUICE_TYPE_...`. A row must have whole blocks.
sluice_status sluice_row_size(uint32_t weight_type, uint64_t columns, uint64_t *size);

// Computes y = W x on the GPU. One matmul's y can be the next one's x, ordered by `done`.
//
// The first call for a weight type and a class of shapes compiles a pipeline before it returns.
sluice_status sluice_matmul(sluice_device *device,
                            const sluice_matmul_desc *desc,
                            const sluice_point *after,
                            sluice_point *done);

// A matmul. Its batch is the tokens.
#define SLUICE_OP_MATMUL 0
// An expert matmul. Its batch is the tokens, however many experts each takes.
#define SLUICE_OP_EXPERT_MATMUL 1
// Picking rows, as an embedding does. It is never worth it.
#define SLUICE_OP_ROW_LOOKUP 2
// Any other op, for a host with kernels of its own. Its batch is the rows of its result.
#define SLUICE_OP_OTHER 3

// The weight is in ordinary memory or a mapped file.
#define SLUICE_LOCATION_HOST 0
// The weight is in pinned memory.
#define SLUICE_LOCATION_PINNED 1
// The weight is in GPU memory.
#define SLUICE_LOCATION_GPU 2

// An op whose activations are on the CPU.
typedef struct sluice_offload_desc {
  uint32_t struct_size;
  // One of `SLUICE_OP_...`.
  uint32_t op;
  // One of `SLUICE_LOCATION_...`.
  uint32_t location;
  // For either matmul, one of `SLUICE_TYPE_...`, or 0 for a type that Sluice lacks.
  uint32_t weight_type;
  // Of the weight, or of one expert.
  uint64_t rows;
  uint64_t columns;
  uint64_t batch;
  uint64_t expert_count;
  uint32_t experts_per_token;
  // The `SLUICE_MATMUL_...` bits that the matmul would have.
  uint32_t flags;
  // What the host's own matmul reaches, in 10^9 operations per second. Default: the batch decides.
  double cpu_gflops;
  // How fast it reads weights, in 10^9 bytes per second. Default: reading is free.
  double cpu_gbps;
} sluice_offload_desc;

typedef struct sluice_offload_decision {
  uint32_t struct_size;
  // 1 if the GPU is worth it, or else 0.
  uint32_t offload;
  // The times to expect, or 0 where a rule decided.
  double gpu_seconds;
  double cpu_seconds;
} sluice_offload_decision;

// Says whether an op is worth moving to the GPU: from batch 32, or always if its weight is there.
// After `sluice_device_calibrate`, and with `cpu_gflops`, a matmul goes where it should be faster.
sluice_status sluice_should_offload(const sluice_device *device,
                                    const sluice_offload_desc *desc,
                                    sluice_offload_decision *decision);

// ---- The expert cache ---------------------------------------------------------------------------

// Sends every expert for every call, even if it is still there.
#define SLUICE_EXPERTS_NO_RESIDENT 1
// In a fetch, an id of -1 stands for no expert, and gets the slot -1.
#define SLUICE_EXPERTS_ALLOW_PADDING 2

// For `sluice_expert_matmul`: x is `x[token][choice][k]`, as an earlier one's y is.
#define SLUICE_MATMUL_X_PER_EXPERT 2

// Tensors of experts in host memory, and a cache of them in GPU memory.
typedef struct sluice_experts sluice_experts;

// Matrices of one shape, one after the other, in ordinary, mapped or pinned memory.
typedef struct sluice_expert_tensor {
  const void *data;
  // The bytes of all of them.
  uint64_t size;
  uint64_t expert_count;
} sluice_expert_tensor;

typedef struct sluice_experts_desc {
  uint32_t struct_size;
  // `SLUICE_EXPERTS_...` bits.
  uint32_t flags;
  // The array is copied. The bytes must stay valid and unchanged until the handle is destroyed
  // and every matmul that uses it is done.
  const sluice_expert_tensor *tensors;
  size_t tensor_count;
  // The most GPU memory to take: one expert or more. Default: 256 MiB, or two of the largest.
  uint64_t budget;
  // For each layer, how many of the tensors in a row are its own. One router chooses for all of
  // them, and an expert is cached with all its tensors. Default: each tensor is a layer.
  const size_t *tensors_per_layer;
  size_t layer_count;
  // The most bytes that one bank may have. Default: what a storage buffer binding can.
  uint64_t largest_bank;
} sluice_experts_desc;

// Where one tensor's cached experts are: slot `n` begins `n * stride` bytes into the buffer. Only
// read it. Layers of like shape share a bank.
typedef struct sluice_expert_bank {
  uint32_t struct_size;
  // The same for all of a layer's tensors.
  uint32_t slot_count;
  // The cache's own handle, valid as long as the experts.
  sluice_buffer *buffer;
  // The same buffer, as a `VkBuffer` that all of the device's queue families share.
  uint64_t vk_buffer;
  uint64_t size;
  // The size of one expert, unless the budget is too small for one of each shape.
  uint64_t stride;
} sluice_expert_bank;

// What the fetches and matmuls so far have sent and saved. Each call counts an expert once.
typedef struct sluice_experts_stats {
  uint32_t struct_size;
  uint32_t reserved;
  // The GPU memory that was taken.
  uint64_t gpu_bytes;
  // Experts that were resident, or on their way, when they were asked for.
  uint64_t hits;
  // Experts that were sent then.
  uint64_t misses;
  // The copies that were made, with neighbours merged.
  uint64_t copies;
  uint64_t sent_bytes;
  // What sending all of the layer's experts for each call would have taken beyond the misses.
  uint64_t saved_bytes;
  // Experts that were sent on a guess.
  uint64_t guesses;
  // Those of them that the next fetch asked for. They are among the hits.
  uint64_t right_guesses;
  // The time from each fetch's ids being there until its experts were.
  uint64_t waited_ns;
} sluice_experts_stats;

// `y[token][choice][row]` is the sum over `k` of `W[ids[token][choice]][row][k] * x[token][k]`.
// The fields that `sluice_matmul_desc` has mean the same here.
typedef struct sluice_expert_matmul_desc {
  uint32_t struct_size;
  uint32_t flags;
  uint32_t weight_type;
  // The choices of each token.
  uint32_t experts_per_token;
  // Of one expert.
  uint64_t rows;
  uint64_t columns;
  uint64_t batch;
  sluice_experts *experts;
  size_t tensor_index;
  // `batch * experts_per_token` ids with no gaps, at most 2^22, in host memory. Each must name an
  // expert. They are read during the call.
  const int32_t *ids;
  sluice_buffer *x;
  uint64_t x_offset;
  sluice_buffer *y;
  uint64_t y_offset;
} sluice_expert_matmul_desc;

// Takes GPU memory within the budget. Nothing is sent until a fetch or a matmul names it.
sluice_status sluice_experts_create(sluice_device *device,
                                    const sluice_experts_desc *desc,
                                    sluice_experts **out);

// Says where a tensor's cached experts are. That never changes, so ask once.
sluice_status sluice_experts_get_bank(const sluice_experts *experts,
                                      size_t tensor_index,
                                      sluice_expert_bank *bank);

// Multiplies each token by its experts. Those that are not resident are sent at once, even before
// `after`, in place of others. So a call may wait for any earlier one on these
// experts. If the budget cannot hold all that are in use, they take turns.
//
// Every fetch must have been released, and the last one flushed or reached.
sluice_status sluice_expert_matmul(sluice_device *device,
                                   const sluice_expert_matmul_desc *desc,
                                   const sluice_point *after,
                                   sluice_point *done);

// Gives the hits, and the bytes sent and saved.
sluice_status sluice_experts_get_stats(const sluice_experts *experts, sluice_experts_stats *stats);

// Waits for the uploads that can finish without the host. Matmuls that were already called still
// run, and fetches that cannot be served yet become void. The host first completes its own
// submissions that read the banks.
void sluice_experts_destroy(sluice_experts *experts);

// One router's choices for a batch, which the GPU may have yet to compute.
//
// Ids and slot numbers are each either in coherent memory that the CPU has mapped, which is faster,
// or in a buffer that the transfer queue's family owns or shares.
typedef struct sluice_fetch_desc {
  uint32_t struct_size;
  // None are defined.
  uint32_t flags;
  // Whose router it is.
  size_t layer;
  // The tokens.
  uint32_t batch;
  // The choices of each token.
  uint32_t experts_per_token;
  // The choices, token by token: at most 2^22, gaps included. What the GPU writes here must be
  // visible to the host by `after`.
  const int32_t *ids;
  sluice_buffer *ids_buffer;
  // A multiple of 4.
  uint64_t ids_offset;
  // Gets each id's slot, with no gaps.
  int32_t *slots;
  sluice_buffer *slots_buffer;
  // A multiple of 4.
  uint64_t slots_offset;
  // The integers from one token's ids to the next's. Default: no gaps.
  uint32_t ids_stride;
  // How many of the layer's tensors are sent first, and are there at `early`. Default: all.
  uint32_t early_tensors;
  // NULL, or in mapped memory a score for each token and each expert of the next layer, such as
  // that layer's router gives for this layer's input. The best are sent while the link is idle.
  const float *next_scores;
  // NULL, or mapped memory like `slots` and apart from it. By `hits` it gets the slot of each id whose
  // expert is on the GPU already, and -1 for the others.
  int32_t *hit_slots;
} sluice_fetch_desc;

// When a fetch's experts may be read.
typedef struct sluice_fetch_result {
  uint32_t struct_size;
  // 1 if a point must be flushed before you submit a wait for it. That is so where the copies share
  // the compute queue, and while the fetch follows work of Sluice's that is in no queue yet.
  uint32_t needs_flush;
  // The slot numbers and all tensors are there.
  sluice_point ready;
  // The slot numbers and the early tensors are there.
  sluice_point early;
  // `hit_slots` is written, and its experts are there. Without that, it is `early`.
  sluice_point hits;
} sluice_fetch_result;

// Once `after` is reached, a thread of Sluice's reads the ids, sends the experts that are absent and
// writes the slot numbers. The call returns at once. The experts keep their slots until the release.
//
// Fetches are served in order. Mapped memory must be valid until `ready`. It is Sluice's alone from
// `after` until `hits`, and `slots` until `early`.
//
// A batch is refused if its ids could name more experts than the layer has slots, beside those of
// fetches that are not released. An id that names no expert gets slot 0, and `sluice_wait` gives an
// error for all of the fetch's points.
sluice_status sluice_experts_fetch(sluice_experts *experts,
                                   const sluice_fetch_desc *desc,
                                   const sluice_point *after,
                                   sluice_fetch_result *result);

// Gives back the layer's oldest fetch. Its slots are reused once `after` is reached, so pass the point
// at which their last reader is done. A semaphore of the host's must live as long as the experts.
//
// Any fetch or matmul that is called after this may wait for `after`, so that must not depend on one.
sluice_status sluice_experts_release(sluice_experts *experts,
                                     size_t layer,
                                     const sluice_point *after);

// ---- The feed-forward block ---------------------------------------------------------------------

// `g * sigmoid(g) * u`, for the gate's value `g` and up's value `u`.
#define SLUICE_ACTIVATION_SWIGLU 1
// `gelu(g) * u`, with GELU's tanh form, as in Gemma.
#define SLUICE_ACTIVATION_GEGLU 2
// gpt-oss's `g * sigmoid(alpha * g) * (u + 1)`, with `g` at most `limit` and `u` within `limit` of zero.
#define SLUICE_ACTIVATION_CLAMPED_SWIGLU 3

// Fused tensors have the gate in their even rows, and up in their odd ones.
#define SLUICE_FEED_FORWARD_INTERLEAVED 1

// The feed-forward layers of a model, with a cache of their experts in GPU memory.
typedef struct sluice_feed_forward sluice_feed_forward;

// One layer's tensors, as `sluice_model_find_tensor` gives them. For one in memory, set `data`, `size`,
// `weight_type`, `shape` and `dimension_count`, and a `name` for errors if you like.
//
// Each may have a type of its own. Those of a dense layer may lack the first length.
typedef struct sluice_feed_forward_layer {
  // `[experts][hidden][width]`, or NULL if it is fused into `up`.
  const sluice_tensor_info *gate;
  // `[experts][hidden][width]`. If fused, `[experts][2 * hidden][width]` with the gate's rows first.
  const sluice_tensor_info *up;
  // `[experts][width][hidden]`.
  const sluice_tensor_info *down;
  // Each bias is NULL, or has an F32, F16 or BF16 value for each row of its tensor.
  const sluice_tensor_info *gate_bias;
  const sluice_tensor_info *up_bias;
  const sluice_tensor_info *down_bias;
} sluice_feed_forward_layer;

// Set one of `layers` and `model`.
typedef struct sluice_feed_forward_desc {
  uint32_t struct_size;
  // `SLUICE_FEED_FORWARD_...` bits.
  uint32_t flags;
  // The bytes of a tensor in memory must stay valid and unchanged until the handle is destroyed and
  // every call is done. A model's files are kept open.
  const sluice_feed_forward_layer *layers;
  size_t layer_count;
  // A GGUF model. Layer `i` is its block `first_block + i`: `blk.N.ffn_gate_exps`, `ffn_up_exps` or
  // `ffn_gate_up_exps`, and `ffn_down_exps`, with their biases. A block with no experts gives its
  // dense tensors.
  const sluice_model *model;
  size_t first_block;
  // The most GPU memory for experts: one or more. Default: 256 MiB, or two of the largest. No more
  // is taken than holds them all.
  uint64_t budget;
  // One of `SLUICE_ACTIVATION_...`. Files do not state it. Default: SwiGLU.
  uint32_t activation;
  // Only for the clamped form. Default: gpt-oss's 1.702.
  float alpha;
  // Only for the clamped form. Default: gpt-oss's 7.
  float limit;
  uint32_t reserved;
} sluice_feed_forward_desc;

// A layer's lengths.
typedef struct sluice_feed_forward_shape {
  uint32_t struct_size;
  uint32_t reserved;
  // 1 for a dense layer.
  uint64_t expert_count;
  // The length of a token's row of x, and of y.
  uint64_t width;
  // The length between the activation and down.
  uint64_t hidden;
} sluice_feed_forward_shape;

// Tokens for one layer. No array has gaps, offsets are multiples of 4, and y must not overlap the others.
typedef struct sluice_feed_forward_batch {
  uint32_t struct_size;
  // 0 or `SLUICE_MATMUL_FULL_PRECISION`.
  uint32_t flags;
  size_t layer;
  // The number of tokens.
  uint64_t batch;
  // The choices of each token. For a layer of one expert it may be 0, with no ids and no weights.
  uint32_t experts_per_token;
  uint32_t reserved;
  // `float[batch][width]`.
  sluice_buffer *x;
  uint64_t x_offset;
  // `int32_t[batch][experts_per_token]`: the experts' numbers. A token may name one twice. The
  // transfer queue's family must own or share this buffer too.
  sluice_buffer *ids;
  uint64_t ids_offset;
  // `float[batch][experts_per_token]`: the factors for the experts' results.
  sluice_buffer *weights;
  uint64_t weights_offset;
  // `float[batch][width]`.
  sluice_buffer *y;
  uint64_t y_offset;
} sluice_feed_forward_batch;

// Checks the layers' shapes and types, and takes GPU memory within the budget. Nothing is sent until a
// layer runs.
sluice_status sluice_feed_forward_create(sluice_device *device,
                                         const sluice_feed_forward_desc *desc,
                                         sluice_feed_forward **out);

// Gives a layer's lengths.
sluice_status sluice_feed_forward_get_shape(const sluice_feed_forward *feed_forward,
                                            size_t layer,
                                            sluice_feed_forward_shape *shape);

// Sends the chosen experts that are absent, and writes each token's sum of
// `weight * down(activation(gate(x), up(x)))` to y. If the budget cannot hold all that a batch
// chooses, they take turns. The input must stay as it is until `done`.
//
// A call may wait for any earlier one on this handle, so an earlier call's `after` must not depend on
// it. An id that names no expert makes `done` void.
//
// The first call for a weight type and a class of shapes compiles pipelines before it returns.
sluice_status sluice_feed_forward_run(sluice_feed_forward *feed_forward,
                                      const sluice_feed_forward_batch *batch,
                                      const sluice_point *after,
                                      sluice_point *done);

// Gives what its cache has sent and saved. Hits are not counted if the budget holds every expert.
sluice_status sluice_feed_forward_get_stats(const sluice_feed_forward *feed_forward,
                                            sluice_experts_stats *stats);

// Waits for the uploads that can finish without the host. Calls whose experts cannot be fetched yet
// become void, so wait for the last one first.
void sluice_feed_forward_destroy(sluice_feed_forward *feed_forward);

// ---- Living in a host's Vulkan device -----------------------------------------------------------

// The host never uses the queues that it gives Sluice, and so needs no lock callbacks.
#define SLUICE_HOST_UNSHARED_QUEUES 1

// A Vulkan function, cast to this type.
typedef void (*sluice_vk_function)(void);

// A queue, by its family and its index there. It may have creation flags.
typedef struct sluice_queue {
  uint32_t family;
  uint32_t index;
} sluice_queue;

// Locks or unlocks one queue. Sluice's threads call it around each `vkQueueSubmit`, on queues that
// the host does not use too, until the device is destroyed. It must not call Sluice.
typedef void (*sluice_queue_fn)(void *user, uint32_t family, uint32_t index);

// The host's Vulkan objects. Those of an adopted device must outlive its `sluice_device`.
typedef struct sluice_host_desc {
  uint32_t struct_size;
  // The instance's `VkApplicationInfo::apiVersion`. Default: 1.2, which is the least.
  // Cooperative matrices need 1.3.
  uint32_t api_version;
  // `vkGetInstanceProcAddr`.
  sluice_vk_function get_instance_proc_addr;
  // The `VkInstance`.
  void *instance;
  // The `VkPhysicalDevice`.
  void *physical_device;
  // The queue for Sluice's matmuls and copies, and for transfers if there is no other.
  sluice_queue compute_queue;
  // The `VkDevice`. This field and those below are read only by `sluice_device_adopt`.
  void *device;
  // The `VkDeviceCreateInfo` that made the device. Sluice uses only what it enables.
  const void *create_info;
  // Further queues that Sluice may use for transfers.
  const sluice_queue *transfer_queues;
  uint32_t transfer_queue_count;
  // `SLUICE_HOST_...` bits.
  uint32_t flags;
  // The host holds the same lock whenever it uses one of these queues, and never waits for
  // Sluice while it does. On NVIDIA's GPUs, use one lock for all queues.
  sluice_queue_fn lock_queue;
  sluice_queue_fn unlock_queue;
  // Passed to both.
  void *queue_user;
} sluice_host_desc;

// What to create a device with, so that Sluice runs at its best.
typedef struct sluice_requirements sluice_requirements;

// What it points to lives as long as the `sluice_requirements`.
typedef struct sluice_requirements_info {
  uint32_t struct_size;
  uint32_t transfer_queue_count;
  // The queues to give Sluice for transfers, the best first. One of them is the host's too only
  // if the device has no other of its kind.
  const sluice_queue *transfer_queues;
  // A `VkDeviceCreateInfo`, to pass to `vkCreateDevice` or to read the wishes from.
  const void *create_info;
} sluice_requirements_info;

// Says which extensions, features and queues Sluice wants, before the host creates its device.
// Only timeline semaphores are a must. `desc`, as for `sluice_device_adopt`, may be NULL.
//
// `draft` is the host's own `VkDeviceCreateInfo`, or NULL. The result holds all of it, and what it
// points to must outlive the result. Where its `pNext` chain has the struct of a wanted feature,
// that feature is switched on there.
sluice_status sluice_requirements_create(const sluice_host_desc *host,
                                         const sluice_device_desc *desc,
                                         void *draft,
                                         sluice_requirements **out);

// Gives the create info and the queues.
sluice_status sluice_requirements_get_info(const sluice_requirements *requirements,
                                           sluice_requirements_info *info);

// Frees the requirements. An adopted device does not need them.
void sluice_requirements_destroy(sluice_requirements *requirements);

// Lives inside the host's device, which `sluice_device_destroy` leaves alive.
// `desc` may be NULL, and its `adapter` is not read.
sluice_status sluice_device_adopt(const sluice_host_desc *host,
                                  const sluice_device_desc *desc,
                                  sluice_device **out);

// A device's Vulkan objects, valid while it lives. Those that Sluice made are Sluice's to destroy.
typedef struct sluice_vulkan_info {
  uint32_t struct_size;
  // Non-zero if buffers have device addresses.
  uint32_t device_address;
  // `vkGetInstanceProcAddr`.
  sluice_vk_function get_instance_proc_addr;
  // The `VkInstance`.
  void *instance;
  // The `VkPhysicalDevice`.
  void *physical_device;
  // The `VkDevice`.
  void *device;
} sluice_vulkan_info;

// Gives the Vulkan objects, for the host's own work on the device.
sluice_status sluice_device_get_vulkan(const sluice_device *device, sluice_vulkan_info *info);

// Keeps Sluice off one of its queues, and gives the `VkQueue` for the host to submit to.
// Do not wait for Sluice, or destroy the device, before you unlock it.
sluice_status sluice_device_lock_queue(sluice_device *device, sluice_queue queue, void **vk_queue);

// Ends a `sluice_device_lock_queue`, on the same thread.
sluice_status sluice_device_unlock_queue(sluice_device *device, sluice_queue queue);

// Finishes the work that can run, then submits nothing until `sluice_device_resume`, so that the
// host may call `vkDeviceWaitIdle`. Calls are still taken meanwhile. Pauses nest.
// After an error, nothing is paused. Destroying the device ends the pause, and may submit.
//
// First flush each point that your own submissions wait for. Otherwise its work may be held back,
// and the device never becomes idle.
sluice_status sluice_device_pause(sluice_device *device, uint64_t timeout_ns);

// Ends one `sluice_device_pause`.
sluice_status sluice_device_resume(sluice_device *device);

// Makes a handle for the host's `VkBuffer`, which must be bound to memory and outlive Sluice's
// work on it. Sluice never destroys it.
//
// `create_info` is a `VkBufferCreateInfo` with its size, usage and sharing. For an exclusive
// buffer, `owner_family` is the queue family that the host uses it on: see `sluice_cmd_acquire`.
sluice_status sluice_buffer_wrap(sluice_device *device,
                                 uint64_t vk_buffer,
                                 const void *create_info,
                                 uint32_t owner_family,
                                 sluice_buffer **out);

// Records the host's half of taking back a range of an exclusive buffer, in a `VkCommandBuffer`
// of the owner's family whose submission waits for `done` or `ready`.
//
// Each region of an upload or download, and each stream slot, needs one, with the same offset and
// size, before its next use. Where no ownership moves, nothing is recorded: so always call it.
sluice_status sluice_cmd_acquire(void *vk_command_buffer,
                                 sluice_buffer *buffer,
                                 uint64_t offset,
                                 uint64_t size);

// Records the host's half of lending a range of an exclusive buffer to a download, in a
// submission that signals the download's `after`. Uploads need none.
sluice_status sluice_cmd_release(void *vk_command_buffer,
                                 sluice_buffer *buffer,
                                 uint64_t offset,
                                 uint64_t size);

// ---- Measuring ----------------------------------------------------------------------------------

// Counts the thread that creates the handle.
#define SLUICE_SCOPE_THREAD 0
// Counts every thread of the process, those made later too.
#define SLUICE_SCOPE_PROCESS 1

// Measures a region of code, run by run. It needs no Vulkan. Handles may nest and overlap.
//
// One thread may use it at a time. A call that meets another thread's is refused with
// `SLUICE_ERROR_INVALID_STATE`, unless both only read.
typedef struct sluice_perf sluice_perf;

typedef struct sluice_perf_desc {
  uint32_t struct_size;
  // A comma-separated list in `perf stat`'s spelling; empty items are ignored. NULL gives cycles,
  // instructions, cache-misses, dTLB-load-misses, branch-misses, page-faults and context-switches.
  const char *events;
  // The region's name in reports and traces. Default: "region".
  const char *name;
  // One of `SLUICE_SCOPE_...`.
  uint32_t scope;
  // The number of runs to leave out at first, and after each reset.
  uint32_t warm_up_runs;
  // The time between samples of the events, 10,000 or more. Default: none are taken.
  uint64_t sample_interval_ns;
  // The most samples to keep of each event. Default: 65,536.
  uint64_t max_samples;
} sluice_perf_desc;

// Makes a handle. The timer is always on. `desc` may be NULL.
//
// An event that this machine cannot count is no error here: its accessor says so.
sluice_status sluice_perf_create(const sluice_perf_desc *desc, sluice_perf **out);

// Begins a run.
sluice_status sluice_perf_start(sluice_perf *perf);

// Ends the run, and keeps its values.
sluice_status sluice_perf_stop(sluice_perf *perf);

// Adds to a value of the host's own, for the run under way. It is then read as an event is.
// `bytes` also gives the rate `GB/s`, and `flops` gives `GFLOP/s`.
sluice_status sluice_perf_add(sluice_perf *perf, const char *name, double amount);

// Derives `numerator / denominator * scale` in each later run. It is then read as an event is.
// A term is one of the handle's events or rates, `duration_time`, or a value of the host's.
sluice_status sluice_perf_define_rate(sluice_perf *perf,
                                      const char *name,
                                      const char *numerator,
                                      const char *denominator,
                                      double scale);

// Forgets all runs and samples. No run may be under way.
sluice_status sluice_perf_reset(sluice_perf *perf);

// Frees the handle and closes its counters.
void sluice_perf_destroy(sluice_perf *perf);

// Kernel mode is left out of the count, because it was not permitted.
#define SLUICE_PERF_USER_ONLY 1

// A counter's statistics over the runs in which it had a value.
typedef struct sluice_perf_stats {
  uint32_t struct_size;
  // `SLUICE_PERF_USER_ONLY`, or 0.
  uint32_t flags;
  // The number of those runs.
  uint64_t count;
  double mean;
  double stdev;
  double min;
  // Exact for up to 65,536 runs, and within 0.1% for more, before counts are rounded.
  double median;
  double max;
  // The mean share of a run in which it was really counted. Below 1, events took turns on the
  // CPU's counters, and the values have been scaled to the whole run.
  double counted_share;
  // The 90th and 99th percentiles, as exact as the median.
  double p90;
  double p99;
  // The number of calls in each run of `sluice_bench`, whose figures are for one call. Else 0.
  uint64_t calls_per_run;
} sluice_perf_stats;

// How much an event rose in a stretch of a run. Times are on `CLOCK_MONOTONIC`.
typedef struct sluice_perf_sample {
  // From 0 for the first run after the warm-up.
  uint64_t run;
  uint64_t begin_ns;
  uint64_t end_ns;
  double value;
} sluice_perf_sample;

// Gives the mean and the sample standard deviation (N - 1) of an event, a value of the
// host's or a rate, over all runs. One run has
// deviation 0. `stdev` may be NULL. The name `duration_time` is the timer.
//
// Fails with `SLUICE_ERROR_NOT_ENABLED` for an event that was not asked for, and with
// `SLUICE_ERROR_UNAVAILABLE` for one that this machine cannot count.
sluice_status sluice_perf_counter(const sluice_perf *perf,
                                  const char *name,
                                  double *mean,
                                  double *stdev);

// Gives a counter's value in each of the first 65,536 runs. The array is Sluice's, and is valid
// until the handle is next stopped, reset or destroyed.
sluice_status sluice_perf_values(const sluice_perf *perf,
                                 const char *name,
                                 const double **values,
                                 size_t *count);

// `sluice_perf_counter` for the timer, in seconds.
sluice_status sluice_perf_timer(const sluice_perf *perf, double *mean, double *stdev);

// `sluice_perf_counter` for `cycles`.
sluice_status sluice_perf_cycles(const sluice_perf *perf, double *mean, double *stdev);

// `sluice_perf_counter` for `instructions`.
sluice_status sluice_perf_instructions(const sluice_perf *perf, double *mean, double *stdev);

// `sluice_perf_counter` for `cache-misses`.
sluice_status sluice_perf_cache_miss(const sluice_perf *perf, double *mean, double *stdev);

// `sluice_perf_counter` for `dTLB-load-misses`.
sluice_status sluice_perf_tlb_miss(const sluice_perf *perf, double *mean, double *stdev);

// `sluice_perf_counter` for `branch-misses`.
sluice_status sluice_perf_branch_miss(const sluice_perf *perf, double *mean, double *stdev);

// `sluice_perf_counter` for `page-faults`.
sluice_status sluice_perf_page_faults(const sluice_perf *perf, double *mean, double *stdev);

// `sluice_perf_counter` for `context-switches`.
sluice_status sluice_perf_context_switches(const sluice_perf *perf, double *mean, double *stdev);

// As `sluice_perf_counter`, with all statistics.
sluice_status sluice_perf_get_stats(const sluice_perf *perf,
                                    const char *name,
                                    sluice_perf_stats *stats);

// Copies up to `capacity` of an event's samples, the earliest first, and gives the number copied in
// `count`. With a capacity of 0, it gives the number that are kept. A run's samples add up to its
// value, unless events took turns.
//
// `dropped` may be NULL. It gets the number that were not kept, or in which the event had no turn.
sluice_status sluice_perf_samples(const sluice_perf *perf,
                                  const char *name,
                                  sluice_perf_sample *samples,
                                  size_t capacity,
                                  size_t *count,
                                  uint64_t *dropped);

// Aligned columns, for people.
#define SLUICE_REPORT_TABLE 0
// A header, and a row for each counter of each region.
#define SLUICE_REPORT_CSV 1
// One object, which has every run's value too.
#define SLUICE_REPORT_JSON 2

// The runs show no difference beyond the tolerance.
#define SLUICE_VERDICT_NO_DIFFERENCE 0
// The candidate's values are lower. For the timer, it is faster.
#define SLUICE_VERDICT_LOWER 1
// The candidate's values are higher. For the timer, it is slower.
#define SLUICE_VERDICT_HIGHER 2

// How one counter differs between two handles.
typedef struct sluice_perf_comparison {
  uint32_t struct_size;
  // One of `SLUICE_VERDICT_...`.
  uint32_t verdict;
  // The two medians. Where the ratio is of summed rounds, so are these.
  double baseline;
  double candidate;
  // The median ratio of a candidate's run to a baseline's. Infinite where only the baseline is 0.
  double ratio;
  // The ratio's 99% confidence interval.
  double low;
  double high;
  // The tolerance behind the verdict.
  double tolerance;
} sluice_perf_comparison;

// Reports every counter of `count` handles, in one of `SLUICE_REPORT_...`. A counter without a
// value has the reason instead. The text is Sluice's, and is valid until this thread's next report.
sluice_status sluice_perf_report(sluice_perf *const *perfs,
                                 size_t count,
                                 uint32_t format,
                                 const char **text);

// Makes a handle from one region of a JSON report, which any release may have written. It can only
// be read. `region` may be NULL if the report has only one.
sluice_status sluice_perf_load(const char *path, const char *region, sluice_perf **out);

// Says how a counter differs between two handles. Variants of one `sluice_bench` are compared round
// by round, or by summed rounds where those show a cost that most runs lack. Other handles need five
// runs each, and only their first 65,536 are compared.
//
// `tolerance` is the relative difference that does not count, such as 0.02. Default: 0.01 for
// variants of one `sluice_bench`, and else 0.05, since a machine's speed drifts.
sluice_status sluice_perf_compare(const sluice_perf *baseline,
                                  const sluice_perf *candidate,
                                  const char *name,
                                  double tolerance,
                                  sluice_perf_comparison *comparison);

// As `sluice_perf_report`, with `sluice_perf_compare` of the first handle and each later one, for
// every counter. One that cannot be compared has the reason instead.
sluice_status sluice_perf_report_comparison(sluice_perf *const *perfs,
                                            size_t count,
                                            double tolerance,
                                            uint32_t format,
                                            const char **text);

// The timer, or a total of Sluice's devices.
#define SLUICE_EVENT_SLUICE 1
// An event of the processor's, under the kernel's generic name or PAPI's.
#define SLUICE_EVENT_HARDWARE 2
// An event of the kernel's.
#define SLUICE_EVENT_SOFTWARE 3
// An event of the processor's caches, under the kernel's generic name.
#define SLUICE_EVENT_CACHE 4
// An event under a name that its PMU or its vendor gives it.
#define SLUICE_EVENT_PMU 5
// A tracepoint of the kernel's.
#define SLUICE_EVENT_TRACEPOINT 6

// The events that have names on this machine.
typedef struct sluice_event_list sluice_event_list;

// An event. Its strings live as long as the list.
typedef struct sluice_event_info {
  uint32_t struct_size;
  // One of `SLUICE_EVENT_...`.
  uint32_t kind;
  const char *name;
  // Why it cannot be counted, and the cure, or NULL if it can.
  const char *unavailable;
} sluice_event_info;

// Lists the events, tries them, and gives their number in `count`.
sluice_status sluice_event_list_create(sluice_event_list **list, uint32_t *count);

// Describes the event at `index`.
sluice_status sluice_event_list_get(const sluice_event_list *list,
                                    uint32_t index,
                                    sluice_event_info *info);

// Frees the list and its strings.
void sluice_event_list_destroy(sluice_event_list *list);

// ---- Benchmarks ---------------------------------------------------------------------------------

// Does the work to be measured `calls` times, which may be 0, and returns 0. Any other result ends
// the benchmark with `SLUICE_ERROR_CANCELLED`. What it does outside its loop is not counted.
typedef int32_t (*sluice_bench_fn)(void *user, uint64_t calls);

// One of the functions that a benchmark compares.
typedef struct sluice_bench_variant {
  // Its name in reports. Default: "region". Variants that share one get " #1", " #2" and so on.
  const char *name;
  sluice_bench_fn function;
  void *user;
  // What one call moves and computes, for the rates `GB/s` and `GFLOP/s`. Default: no such rate.
  double bytes;
  double flops;
} sluice_bench_variant;

typedef struct sluice_bench_desc {
  uint32_t struct_size;
  // One of `SLUICE_SCOPE_...`.
  uint32_t scope;
  // As in `sluice_perf_desc`.
  const char *events;
  // The time to spend on each variant, up to an hour. Default: 0.4. A slow one takes longer,
  // since there are at least ten rounds.
  double seconds;
  // For an interpreter: its loop with nothing in it, whose cost is taken off. It gets the
  // variant's `user`.
  sluice_bench_fn empty_loop;
} sluice_bench_desc;

// Warms up `count` functions, chooses their numbers of calls, and runs them in alternating rounds on
// this thread. `desc` may be NULL.
//
// `results` gets a handle for each, which can only be read, and which the caller destroys. Its
// figures are for one call, less the cost of measuring. Events that the CPU cannot count at once
// are counted in rounds of their own.
sluice_status sluice_bench(const sluice_bench_desc *desc,
                           const sluice_bench_variant *variants,
                           size_t count,
                           sluice_perf **results);

// These need GCC or Clang. Each may cost a store, and SLUICE_HIDE a load too.
#ifdef __GNUC__
// A sink: the compiler must compute `value` here, and takes all memory to be read and changed.
#define SLUICE_KEEP(value) __asm__ __volatile__("" : : "r,m"(value) : "memory")
// The compiler forgets what `variable` holds, and so can neither fold nor hoist work on it.
#define SLUICE_HIDE(variable) __asm__ __volatile__("" : "+m"(variable) : : "memory")
#endif

// ---- Traces -------------------------------------------------------------------------------------

// One run of a `sluice_perf`. Runs of different handles may overlap without nesting.
#define SLUICE_SPAN_REGION 1
// A worker's copy into or out of staging memory.
#define SLUICE_SPAN_STAGING 2
// A thread's time in `sluice_wait` or `sluice_flush`.
#define SLUICE_SPAN_WAIT 3
// One submission on a GPU queue. It has an `end` call only, some time after the fact.
#define SLUICE_SPAN_GPU 4

// The run ended with this sample.
#define SLUICE_SAMPLE_LAST 1

// A sink that gets the spans and samples of all handles and devices in the process.
typedef struct sluice_trace sluice_trace;

// A stretch of time on a thread or a GPU queue. Times are on `CLOCK_MONOTONIC`.
typedef struct sluice_trace_span {
  uint32_t struct_size;
  // One of `SLUICE_SPAN_...`. Later releases may add kinds.
  uint32_t kind;
  // The same at its begin and its end, and unique in the process.
  uint64_t id;
  // A region's name, or a word such as "upload".
  const char *name;
  // The queue's name for a GPU span, and otherwise NULL.
  const char *queue;
  // The kernel's number for the thread that began it, or 0 for a GPU span.
  uint64_t thread;
  uint64_t begin_ns;
  // 0 in a `begin` call.
  uint64_t end_ns;
  // The bytes that it moved.
  uint64_t bytes;
} sluice_trace_span;

// How much a counter rose in a stretch of a run: all of the run, unless the handle samples.
typedef struct sluice_trace_sample {
  uint32_t struct_size;
  // `SLUICE_SAMPLE_LAST`, or 0.
  uint32_t flags;
  const char *region;
  const char *counter;
  // The kernel's number for the thread that created the region's handle.
  uint64_t thread;
  uint64_t begin_ns;
  uint64_t end_ns;
  double value;
} sluice_trace_sample;

// A profiler's callbacks, each of which may be NULL. Any thread may call them, several at once.
// They must not call Sluice. What they are given is valid during the call.
typedef struct sluice_trace_desc {
  uint32_t struct_size;
  uint32_t reserved;
  // Passed to each.
  void *user;
  // Called on a span's thread as it begins.
  void (*begin)(void *user, const sluice_trace_span *span);
  // Called once a span has ended. Only a GPU span may have begun before the trace did.
  void (*end)(void *user, const sluice_trace_span *span);
  void (*sample)(void *user, const sluice_trace_sample *sample);
} sluice_trace_desc;

// Starts to call a profiler's callbacks. `desc->user` must stay valid until the trace is destroyed.
sluice_status sluice_trace_create(const sluice_trace_desc *desc, sluice_trace **out);

// Starts to write a file that Perfetto opens, as `SLUICE_TRACE` does. It replaces an earlier
// trace or an empty file at `path`, and refuses any other with `SLUICE_ERROR_IO`. While another
// trace is writing there, the process's number goes before the extension.
sluice_status sluice_trace_create_file(const char *path, sluice_trace **out);

// Writes out what is buffered. It fails with `SLUICE_ERROR_IO` if any of the trace has been lost.
sluice_status sluice_trace_flush(sluice_trace *trace);

// Flushes and ends the trace. No callback runs once this has returned.
void sluice_trace_destroy(sluice_trace *trace);

#ifdef __cplusplus
}
#endif

#endif
