// The expert cache's calls for a host's own kernels, through the C structs.
#include "fixtures.h"
#include <stddef.h>
#include <unistd.h>

enum { LAYERS = 2, TENSORS = 2 * LAYERS, EXPERTS = 4, SIZE = 48, SLOTS = 3 };

static uint8_t weights[TENSORS][EXPERTS][SIZE];

static sluice_experts *new_experts(sluice_device *device) {
    sluice_expert_tensor tensors[TENSORS];
    for (size_t i = 0; i < TENSORS; i++) {
        tensors[i] = (sluice_expert_tensor){weights[i], sizeof weights[i], EXPERTS};
    }
    const size_t tensors_per_layer[LAYERS] = {2, 2};
    const sluice_experts_desc desc = {.struct_size = sizeof desc,
                                      .flags = SLUICE_EXPERTS_ALLOW_PADDING,
                                      .tensors = tensors,
                                      .tensor_count = TENSORS,
                                      .budget = (uint64_t)SLOTS * 2 * SIZE,
                                      .tensors_per_layer = tensors_per_layer,
                                      .layer_count = LAYERS};
    sluice_experts *experts = NULL;
    OK(sluice_experts_create(device, &desc, &experts));
    return experts;
}

static bool has_expert(sluice_device *device, const sluice_experts *experts, size_t tensor,
                       int32_t id, int32_t slot) {
    sluice_expert_bank bank = {.struct_size = sizeof bank};
    sluice_buffer_info info = {.struct_size = sizeof info};
    OK(sluice_experts_get_bank(experts, tensor, &bank));
    // The handle is only lent, so this does nothing.
    sluice_buffer_destroy(bank.buffer);
    OK(sluice_buffer_get_info(bank.buffer, &info));
    CHECK(bank.slot_count == SLOTS && bank.vk_buffer == info.vk_buffer && bank.size == info.size);
    return holds(device, bank.buffer, (uint64_t)slot * bank.stride, weights[tensor][id], SIZE,
                 NULL);
}

static sluice_experts_stats stats_of_experts(const sluice_experts *experts) {
    sluice_experts_stats stats = {.struct_size = sizeof stats};
    OK(sluice_experts_get_stats(experts, &stats));
    return stats;
}

static void mapped_ids_with_padding_stages_and_a_guess(sluice_device *device) {
    sluice_experts *experts = new_experts(device);
    const int32_t ids[] = {3, -1}, next_ids[] = {2, 2};
    const float scores[EXPERTS] = {0, 1, 9, 0};
    int32_t slots[2];
    sluice_fetch_desc desc = {.struct_size = sizeof desc,
                              .batch = 1,
                              .experts_per_token = 2,
                              .ids = ids,
                              .slots = slots,
                              .early_tensors = 1,
                              .next_scores = scores};
    sluice_fetch_result result = {.struct_size = sizeof result};
    OK(sluice_experts_fetch(experts, &desc, NULL, &result));
    CHECK(result.needs_flush == (info_of(device).transfer_queue == SLUICE_QUEUE_COMPUTE));
    CHECK(result.early.value != result.ready.value);
    finish(device, result.early);
    CHECK(slots[1] == -1 && has_expert(device, experts, 0, 3, slots[0]));
    finish(device, result.ready);
    CHECK(has_expert(device, experts, 1, 3, slots[0]));
    OK(sluice_experts_release(experts, 0, NULL));

    for (int tries = 0; tries < 5000 && stats_of_experts(experts).guesses < 2; tries++) {
        usleep(2000);
    }
    desc.layer = 1;
    desc.ids = next_ids;
    desc.next_scores = NULL;
    OK(sluice_experts_fetch(experts, &desc, &result.ready, &result));
    finish(device, result.ready);
    CHECK(slots[0] == slots[1] && has_expert(device, experts, 3, 2, slots[0]));
    const sluice_experts_stats stats = stats_of_experts(experts);
    CHECK(stats.hits == 1 && stats.misses == 1 && stats.guesses == 2 && stats.right_guesses == 1);
    CHECK(stats.waited_ns > 0);
    sluice_experts_destroy(experts);
}

static void ids_and_slots_in_a_buffer_that_is_given_up_at_once(sluice_device *device) {
    sluice_experts *experts = new_experts(device);
    const int32_t ids[] = {99, 1, 99, 0};
    int32_t slots[2];
    sluice_buffer *from = new_buffer(device, sizeof ids), *to = new_buffer(device, sizeof ids);
    const sluice_fetch_desc desc = {.struct_size = sizeof desc,
                                    .layer = 1,
                                    .batch = 2,
                                    .experts_per_token = 1,
                                    .ids_buffer = from,
                                    .ids_offset = 4,
                                    .ids_stride = 2,
                                    .slots_buffer = to,
                                    .slots_offset = 8};
    sluice_fetch_result result = {.struct_size = sizeof result};
    sluice_point point;
    OK(sluice_upload(from, 0, ids, sizeof ids, NULL, &point));
    OK(sluice_experts_fetch(experts, &desc, &point, &result));
    sluice_buffer_destroy(from);
    OK(sluice_download(to, 8, slots, sizeof slots, &result.ready, &point));
    finish(device, point);
    CHECK(has_expert(device, experts, 2, 1, slots[0]) &&
          has_expert(device, experts, 3, 0, slots[1]));
    sluice_buffer_destroy(to);
    sluice_experts_destroy(experts);
}

static void hits_have_slots_of_their_own(sluice_device *device) {
    sluice_experts *experts = new_experts(device);
    const int32_t ids[] = {2, -1, 0};
    int32_t slots[3], hit_slots[3];
    sluice_fetch_desc desc = {
        .struct_size = sizeof desc, .batch = 1, .experts_per_token = 1, .ids = ids, .slots = slots};
    sluice_fetch_result result = {.struct_size = sizeof result};
    OK(sluice_experts_fetch(experts, &desc, NULL, &result));
    CHECK(result.hits.value == result.ready.value);
    OK(sluice_experts_release(experts, 0, &result.ready));
    desc.experts_per_token = 3;
    desc.hit_slots = hit_slots;
    OK(sluice_experts_fetch(experts, &desc, &result.ready, &result));
    finish(device, result.hits);
    CHECK(hit_slots[1] == -1 && hit_slots[2] == -1);
    CHECK(hit_slots[0] >= 0 && has_expert(device, experts, 1, 2, hit_slots[0]));
    finish(device, result.ready);
    CHECK(slots[0] == hit_slots[0] && has_expert(device, experts, 1, 0, slots[2]));
    sluice_experts_destroy(experts);
}

static void a_wrong_id_is_reported_by_the_wait(sluice_device *device) {
    sluice_experts *experts = new_experts(device);
    const int32_t id = EXPERTS;
    int32_t slot = 7;
    const sluice_fetch_desc desc = {
        .struct_size = sizeof desc, .batch = 1, .experts_per_token = 1, .ids = &id, .slots = &slot};
    sluice_fetch_result result = {.struct_size = offsetof(sluice_fetch_result, ready)};
    INVALID(sluice_experts_fetch(experts, &desc, NULL, &result), "struct_size");
    result.struct_size = sizeof result;
    OK(sluice_experts_fetch(experts, &desc, NULL, &result));
    INVALID(sluice_wait(device, &result.ready, SLUICE_FOREVER), "names expert 4");
    CHECK(slot == 0);
    sluice_experts_destroy(experts);
}

static void experts_outlive_their_device(void) {
    sluice_device *device = open_device(0);
    sluice_experts *experts = new_experts(device);
    const sluice_fetch_desc desc = {.struct_size = sizeof desc, .experts_per_token = 1};
    sluice_fetch_result result = {.struct_size = sizeof result};
    sluice_expert_bank bank = {.struct_size = sizeof bank};
    OK(sluice_experts_fetch(experts, &desc, NULL, &result));
    sluice_device_destroy(device);
    FAILS(sluice_experts_fetch(experts, &desc, NULL, &result), SLUICE_ERROR_INVALID_STATE,
          "destroyed");
    FAILS(sluice_experts_release(experts, 0, NULL), SLUICE_ERROR_INVALID_STATE, "destroyed");
    FAILS(sluice_experts_get_bank(experts, 0, &bank), SLUICE_ERROR_INVALID_STATE, "destroyed");
    sluice_experts_destroy(experts);
}

int main(void) {
    fill_random((uint8_t *)weights, sizeof weights, 1);
    const device_test tests[] = {mapped_ids_with_padding_stages_and_a_guess,
                                 ids_and_slots_in_a_buffer_that_is_given_up_at_once,
                                 hits_have_slots_of_their_own, a_wrong_id_is_reported_by_the_wait,
                                 check_usable};
    run_on_both_routes(tests, COUNT(tests));
    experts_outlive_their_device();
    return 0;
}
