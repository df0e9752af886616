// sluice_bench beside Google Benchmark, and how often its verdicts are right.
// `./dev bench harness` runs it.
#include <algorithm>
#include <benchmark/benchmark.h>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <sluice.hpp>
#include <vector>

namespace {

constexpr int rounds = 7, comparisons = 100;

// A loop's speed depends on where it lies, so all sizes and both harnesses call one copy of a
// kernel.

// Each step needs the one before, also from one call to the next.
struct Chain {
    int steps;
    uint64_t state = 1;

    [[gnu::noinline]] uint64_t operator()() {
        uint64_t value = state;
        for (int left = steps; left > 0; left--) {
            value = value * 6364136223846793005U + 1;
        }
        return state = value;
    }
};

// Its calls do not depend on each other, so the CPU overlaps them.
struct Dot {
    const std::vector<int32_t> &numbers;
    size_t length;

    [[gnu::noinline]] int32_t operator()() const {
        int32_t sum = 0;
        for (size_t i = 0; i < length; i++) {
            sum += numbers[i] * numbers[i + 1];
        }
        return sum;
    }
};

struct Reading {
    double nanoseconds, clock_seconds;
};

template <class Body> double seconds_of(Body body) {
    const auto start = std::chrono::steady_clock::now();
    body();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <class Kernel> Reading with_sluice(Kernel kernel) {
    sluice::Variant variant("kernel", kernel);
    const double taken = seconds_of([&] { sluice::check(sluice::bench(nullptr, variant)); });
    auto stats = sluice::sized<sluice_perf_stats>();
    sluice::check(sluice_perf_get_stats(variant.results, "duration_time", &stats));
    return {stats.median * 1e9, taken};
}

struct QuietReporter : benchmark::BenchmarkReporter {
    double nanoseconds = NAN;

    bool ReportContext(const Context &) override {
        return true;
    }
    // Its CPU time, unlike its wall time, leaves out other processes, as a median does.
    void ReportRuns(const std::vector<Run> &runs) override {
        nanoseconds = runs.back().GetAdjustedCPUTime();
    }
};

template <class Kernel> Reading with_google(Kernel kernel) {
    QuietReporter reporter;
    benchmark::ClearRegisteredBenchmarks();
    benchmark::RegisterBenchmark("kernel", [&](benchmark::State &state) {
        for ([[maybe_unused]] auto iteration : state) {
            benchmark::DoNotOptimize(kernel());
        }
    });
    const double taken = seconds_of([&] { benchmark::RunSpecifiedBenchmarks(&reporter); });
    return {reporter.nanoseconds, taken};
}

double median(std::vector<Reading> readings, double Reading::*field) {
    std::sort(readings.begin(), readings.end(),
              [&](const Reading &a, const Reading &b) { return a.*field < b.*field; });
    return readings[readings.size() / 2].*field;
}

const char *verdict(bool is_met) {
    return is_met ? "met" : "MISSED";
}

template <class Kernel> void compare_harnesses(const char *name, Kernel kernel) {
    std::vector<Reading> ours(rounds), theirs(rounds);
    for (int round = 0; round < rounds; round++) {
        ours[round] = with_sluice(kernel);
        theirs[round] = with_google(kernel);
    }
    const double our_time = median(ours, &Reading::nanoseconds);
    const double their_time = median(theirs, &Reading::nanoseconds);
    const double our_wait = median(ours, &Reading::clock_seconds);
    const double their_wait = median(theirs, &Reading::clock_seconds);
    const bool agree = std::abs(our_time - their_time) <= std::max(1.0, 0.05 * their_time);
    std::printf("%-12s %10.2f %10.2f %6.3f %9.2f %9.2f  %s\n", name, our_time, their_time,
                our_time / their_time, our_wait, their_wait,
                verdict(agree && our_wait <= their_wait));
}

// The number of comparisons with the default settings that end in `wanted`.
template <class Kernel> int count_verdicts(Kernel first, Kernel second, uint32_t wanted) {
    int count = 0;
    for (int turn = 0; turn < comparisons; turn++) {
        sluice::Variant baseline("baseline", first);
        sluice::Variant candidate("candidate", second);
        sluice::check(sluice::bench(nullptr, baseline, candidate));
        auto found = sluice::sized<sluice_perf_comparison>();
        sluice::check(
            sluice_perf_compare(baseline.results, candidate.results, "duration_time", 0, &found));
        count += found.verdict == wanted;
    }
    return count;
}

template <class Kernel> void check_verdicts(const char *name, Kernel kernel, Kernel with_more) {
    const int differ = comparisons - count_verdicts(kernel, kernel, SLUICE_VERDICT_NO_DIFFERENCE);
    std::printf("%s differs from itself in %d of %d comparisons; at most 5: %s\n", name, differ,
                comparisons, verdict(differ <= 5));
    const int found = count_verdicts(kernel, with_more, SLUICE_VERDICT_HIGHER);
    std::printf("With 5%% more work it is slower in %d; at least 90: %s\n", found,
                verdict(found >= 90));
}

} // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): that ends the benchmark, with its cause.
int main(int count, char **arguments) {
    benchmark::Initialize(&count, arguments);
    std::printf("Medians of %d alternating rounds. The target is within 5%% or 1 ns, and sooner.\n",
                rounds);
    std::printf("%-12s %10s %10s %6s %9s %9s\n", "", "Sluice, ns", "Google, ns", "Ratio",
                "Sluice, s", "Google, s");
    const std::vector<int32_t> numbers(8001, 3);
    compare_harnesses("Chain, 4", Chain{4});
    compare_harnesses("Chain, 40", Chain{40});
    compare_harnesses("Chain, 4000", Chain{4000});
    compare_harnesses("Dot, 8", Dot{numbers, 8});
    compare_harnesses("Dot, 80", Dot{numbers, 80});
    compare_harnesses("Dot, 8000", Dot{numbers, 8000});
    check_verdicts("Chain, 40", Chain{40}, Chain{42});
    check_verdicts("Dot, 4000", Dot{numbers, 4000}, Dot{numbers, 4200});
    return 0;
}
