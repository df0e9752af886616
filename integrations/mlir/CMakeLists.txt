cmake_minimum_required(VERSION 3.20)
project(sluice_mlir LANGUAGES C CXX)

get_filename_component(sluice_root ../.. ABSOLUTE)
set(SLUICE_INCLUDE_DIR "${sluice_root}/include" CACHE PATH "The folder of sluice.h")
set(SLUICE_LIBRARY_DIR "${sluice_root}/target/release" CACHE PATH "The folder of libsluice.so")

if(PROJECT_BINARY_DIR STREQUAL PROJECT_SOURCE_DIR)
    message(FATAL_ERROR "Build in a folder of its own: cmake -S . -B FOLDER")
endif()
if(NOT EXISTS "${SLUICE_INCLUDE_DIR}/sluice.h")
    message(FATAL_ERROR "There is no sluice.h in ${SLUICE_INCLUDE_DIR}; set SLUICE_INCLUDE_DIR")
endif()

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-19)
if(NOT LLVM_VERSION_MAJOR EQUAL 19)
    message(FATAL_ERROR "This needs MLIR 19, not ${LLVM_PACKAGE_VERSION}; set MLIR_DIR")
endif()

add_compile_options(-Wall -Wextra)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
add_subdirectory(plugin)
add_subdirectory(runtime)

enable_testing()
add_test(NAME sluice_mlir
    COMMAND "${PROJECT_SOURCE_DIR}/tests/run.sh" "${PROJECT_BINARY_DIR}" "${LLVM_BINARY_DIR}")
