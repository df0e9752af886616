// sluice.hpp's benchmarks, where an optimising compiler could spoil them.
#include "../../c-tests/check.h"
#include <sluice.hpp>
#include <string>

namespace {

template <class Function> sluice_status bench_briefly(sluice::Variant<Function> &variant) {
    auto desc = sluice::sized<sluice_bench_desc>();
    desc.events = "";
    desc.seconds = 0.01;
    return sluice::bench(&desc, variant);
}

// If the calls were merged into one, the benchmark would be refused.
void a_function_that_only_stores_its_result_is_repeated() {
    double input = 3;
    float output = 0;
    sluice::Variant divide("divide", [&] { output = static_cast<float>(input / 4); });
    OK(bench_briefly(divide));
    CHECK(output == 0.75F);
}

void a_variant_keeps_its_name() {
    std::string name = "rows of 4096";
    sluice::Variant variant(name, [] { return 1; });
    name.assign(name.size(), 'x');
    OK(bench_briefly(variant));
    sluice_perf *const results = variant.results;
    const char *table;
    OK(sluice_perf_report(&results, 1, SLUICE_REPORT_TABLE, &table));
    CHECK(strstr(table, "rows of 4096: "));
}

} // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): that fails the test.
int main() {
    a_function_that_only_stores_its_result_is_repeated();
    a_variant_keeps_its_name();
    return 0;
}
