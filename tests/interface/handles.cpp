// sluice.hpp, built with and without exceptions.
#include "../../c-tests/check.h"
#include <sluice.hpp>
#include <string>
#include <type_traits>
#include <vector>

namespace {

static_assert(!std::is_copy_constructible_v<sluice::Device>);
static_assert(std::is_nothrow_move_constructible_v<sluice::Device>);
static_assert(!std::is_convertible_v<sluice::Device, sluice_device *>);
static_assert(sizeof(sluice::Device) == sizeof(sluice_device *));
static_assert(sluice::sized<sluice_slot>().struct_size == sizeof(sluice_slot));

template <class Owner, class = void> constexpr bool can_destroy = false;
template <class Owner>
constexpr bool can_destroy<Owner, decltype(sluice_perf_destroy(std::declval<Owner &>()))> = true;
static_assert(can_destroy<sluice_perf *> && !can_destroy<sluice::Perf>);

void mark_destroyed(int *times) {
    if (times != nullptr) {
        ++*times;
    }
}

void each_handle_is_destroyed_once() {
    using Counted = sluice::Handle<int, mark_destroyed>;
    int moved = 0, replaced = 0, overwritten = 0, released = 0;
    {
        Counted first(&moved), second(&replaced), third(&overwritten), &same = second;
        second = std::move(first);
        second = std::move(same);
        CHECK(replaced == 1 && moved == 0 && second == &moved);
        *third.out() = &released;
        CHECK(overwritten == 1 && third.release() == &released && !third);
    }
    CHECK(moved == 1 && replaced == 1 && overwritten == 1 && released == 0);
}

void a_region_is_one_run() {
    sluice::Perf perf;
    OK(sluice_perf_create(nullptr, perf.out()));
    {
        const sluice::Region outer(perf);
        FAILS(sluice::Region(perf).stop(), SLUICE_ERROR_INVALID_STATE, "already");
        OK(sluice_perf_add(perf, "still running", 1));
    }
    {
        sluice::Region early(perf);
        OK(early.stop());
    }
    auto stats = sluice::sized<sluice_perf_stats>();
    OK(sluice_perf_get_stats(perf, "duration_time", &stats));
    CHECK(stats.count == 2);
}

void variants_get_their_own_results() {
    auto desc = sluice::sized<sluice_bench_desc>();
    desc.seconds = 0.01;
    std::vector<int> numbers(100, 1);
    sluice::Variant copy("copy", [&] { return numbers; });
    sluice::Variant square("square", [] {
        double number = 3;
        sluice::hide(number);
        sluice::keep(number * number);
    });
    copy.bytes = 400;
    OK(sluice::bench(&desc, copy, square));
    double mean;
    OK(sluice_perf_counter(copy.results, "bytes", &mean, nullptr));
    CHECK(mean == 400);
    OK(sluice_perf_timer(square.results, &mean, nullptr));
    FAILS(sluice_perf_counter(square.results, "GB/s", &mean, nullptr), SLUICE_ERROR_NOT_ENABLED,
          "bytes");
}

void bytes_go_there_and_back() {
    const std::string sent = "through the GPU";
    std::string back(sent.size(), ' ');
    std::vector<sluice::Buffer> buffers(1);
    sluice::Device device;
    OK(sluice_device_create(nullptr, device.out()));
    OK(sluice_buffer_create(device, sent.size(), buffers[0].out()));
    buffers.resize(100);
    sluice_point point{};
    OK(sluice_upload(buffers[0], 0, sent.data(), sent.size(), &point, &point));
    OK(sluice_download(buffers[0], 0, back.data(), back.size(), &point, &point));
    OK(sluice_wait(device, &point, SLUICE_FOREVER));
    CHECK(back == sent);
}

void a_file_outlives_its_handle_in_a_stream() {
    FILE *own_program = fopen("/proc/self/exe", "rb");
    CHECK(own_program != nullptr);
    sluice_weight weight{nullptr, 4096};
    sluice::File file;
    OK(sluice_file_create(fileno(own_program), 0, weight.size, &weight.data, file.out()));
    CHECK(fclose(own_program) == 0);

    auto device_desc = sluice::sized<sluice_device_desc>();
    device_desc.ram_size = 1 << 20;
    sluice::Device device;
    OK(sluice_device_create(&device_desc, device.out()));
    auto desc = sluice::sized<sluice_stream_desc>();
    desc.flags = SLUICE_STREAM_NO_RESIDENT;
    desc.weights = &weight;
    desc.weight_count = 1;
    desc.budget = 1 << 20;
    sluice::Stream stream;
    OK(sluice_stream_create(device, &desc, stream.out()));
    file.reset();
    auto ram = sluice::sized<sluice_ram_info>();
    do {
        OK(sluice_device_get_ram_info(device, &ram));
    } while (ram.is_filling != 0);
    CHECK(ram.cached_bytes == weight.size && ram.pinned_bytes <= device_desc.ram_size);
}

#ifdef __cpp_exceptions
void a_failure_can_be_thrown() {
    sluice::check(SLUICE_OK);
    try {
        sluice::check(sluice_perf_start(nullptr));
    } catch (const sluice::Error &error) {
        CHECK(error.status() == SLUICE_ERROR_INVALID_ARGUMENT && strstr(error.what(), "NULL"));
        return;
    }
    fail("nothing was thrown", __FILE__, __LINE__);
}

void what_a_variant_throws_reaches_the_caller() {
    sluice::Variant thrower("thrower", [] { throw std::out_of_range("mine"); });
    try {
        sluice::bench(nullptr, thrower);
    } catch (const std::out_of_range &) {
        CHECK(!thrower.results);
        return;
    }
    fail("nothing was thrown", __FILE__, __LINE__);
}
#endif

} // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): that fails the test.
int main() {
    CHECK(sluice_version() == SLUICE_VERSION);
    each_handle_is_destroyed_once();
    a_region_is_one_run();
    variants_get_their_own_results();
    bytes_go_there_and_back();
    a_file_outlives_its_handle_in_a_stream();
#ifdef __cpp_exceptions
    a_failure_can_be_thrown();
    what_a_variant_throws_reaches_the_caller();
#endif
    return 0;
}
