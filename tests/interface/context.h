// What the manual's samples take from the program round them.
#ifdef __cplusplus
#include <sluice.hpp>
#else
#include <sluice.h>
#endif
#include <stdio.h>
#include <string.h>

#ifndef __cplusplus
extern sluice_device *device;
extern sluice_buffer *buffer, *x, *y, *chosen_ids, *routing_weights, *activations[2];
extern sluice_stream *stream;
extern sluice_point point;
extern const sluice_weight *weights;
extern const void *source, *from, *data;
extern void *target, *to;
extern sluice_experts *experts;
extern const sluice_expert_tensor *tensors;
extern const int32_t *ids;
extern int32_t *slots;
extern size_t size, count, layer, layers, table;
extern int descriptor;
extern uint64_t rows, columns, width, batch, row_size;
extern sluice_fetch_result fetched;
extern sluice_slot slot;
sluice_point submit_router(size_t layer);
sluice_point submit_experts(size_t layer, sluice_point ready);
void submit_hits(size_t layer, sluice_point hits);
sluice_point submit_misses(size_t layer, sluice_point ready);
#else
#include "../../examples/engine/kernel.hpp"
#include "../../examples/engine/queue.hpp"
#include <vector>

extern VkInstance instance;
extern VkPhysicalDevice physical;
extern VkDevice device;
extern VkDeviceCreateInfo draft;
extern VkBuffer buffer;
extern VkBufferCreateInfo buffer_create_info;
extern VkSubmitInfo submit;
extern uint32_t family, layer;
extern Queue queue;
extern Kernel kernel;
extern std::vector<sluice_weight> layers;
extern sluice_queue_fn lock_queue, unlock_queue;
extern sluice_requirements *requirements;
extern sluice_device *adopted;
extern sluice_device_info info;
extern sluice_buffer *wrapped;
extern sluice_stream *stream;
extern sluice_point awaited, uploaded;
#endif
