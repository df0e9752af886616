set(generated_dir "${PROJECT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated_dir}")
set(include_dirs ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
list(TRANSFORM include_dirs PREPEND -I OUTPUT_VARIABLE include_flags)

foreach(part dialect-decls dialect-defs typedef-decls typedef-defs op-decls op-defs)
    set(output "${generated_dir}/perf-${part}.inc")
    add_custom_command(OUTPUT "${output}" DEPENDS perf.td VERBATIM
        COMMAND "${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen" -gen-${part} ${include_flags}
            "${CMAKE_CURRENT_SOURCE_DIR}/perf.td" -o "${output}")
    list(APPEND generated_files "${output}")
endforeach()
add_custom_target(sluice_mlir_generated DEPENDS ${generated_files})

# It links no MLIR: the symbols must be those of the mlir-opt that loads it.
add_library(sluice_mlir_plugin MODULE
    bench_loop.cpp bufferization.cpp dialect.cpp lowering.cpp plugin.cpp runtime_calls.cpp
    scratch.cpp sink.cpp)
add_dependencies(sluice_mlir_plugin sluice_mlir_generated)
# MLIR's headers take most of the time to compile, and a unity build reads them once.
set_target_properties(sluice_mlir_plugin PROPERTIES
    CXX_STANDARD 17 UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(sluice_mlir_plugin SYSTEM PRIVATE ${include_dirs} "${generated_dir}")
# These three must match the build of mlir-opt.
target_compile_options(sluice_mlir_plugin PRIVATE
    -fno-exceptions
    $<$<NOT:$<BOOL:${LLVM_ENABLE_RTTI}>>:-fno-rtti>
    $<IF:$<BOOL:${LLVM_ENABLE_ASSERTIONS}>,-UNDEBUG,-DNDEBUG>)

install(TARGETS sluice_mlir_plugin LIBRARY DESTINATION lib)
