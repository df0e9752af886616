find_package(Threads REQUIRED)

add_library(sluice_mlir_runtime SHARED handles.c perf.c report.c tpp_timer.c)
set_target_properties(sluice_mlir_runtime PROPERTIES
    C_STANDARD 11 C_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
target_include_directories(sluice_mlir_runtime SYSTEM PRIVATE "${SLUICE_INCLUDE_DIR}")
target_link_directories(sluice_mlir_runtime PRIVATE "${SLUICE_LIBRARY_DIR}")
target_link_libraries(sluice_mlir_runtime PRIVATE sluice Threads::Threads)
# Part of each start and stop is measured, so it is optimised in every build and bound at load.
target_compile_options(sluice_mlir_runtime PRIVATE -O2)
target_link_options(sluice_mlir_runtime PRIVATE LINKER:-z,now LINKER:--no-undefined)

install(TARGETS sluice_mlir_runtime)
install(FILES sluice_mlir.h TYPE INCLUDE)
