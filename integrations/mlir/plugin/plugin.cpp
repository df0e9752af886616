// The entry points that mlir-opt looks for.

#include "bufferization.hpp"
#include "dialect.hpp"
#include "lowering.hpp"

#include <llvm/Config/llvm-config.h>
#include <mlir/Tools/Plugins/DialectPlugin.h>
#include <mlir/Tools/Plugins/PassPlugin.h>

namespace {

constexpr const char *pluginName = "sluice-perf";

// The pass comes with the dialect, so that one option loads both.
void registerEverything(mlir::DialectRegistry *registry) {
    registry->insert<sluice::perf::PerfDialect>();
    sluice::perf::registerBufferization(*registry);
    sluice::perf::registerLoweringPass();
}

} // namespace

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
    return {MLIR_PLUGIN_API_VERSION, pluginName, LLVM_VERSION_STRING, registerEverything};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
    return {MLIR_PLUGIN_API_VERSION, pluginName, LLVM_VERSION_STRING,
            sluice::perf::registerLoweringPass};
}
