# Builds Sluice with cargo, for hosts that use CMake. See docs/install.md.
cmake_minimum_required(VERSION 3.22...3.25)

if(CMAKE_CURRENT_BINARY_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    message(FATAL_ERROR "Remove CMakeCache.txt and CMakeFiles, and build in a folder of its own: cmake -B build")
endif()

include(cmake/manifest.cmake)
project(sluice VERSION "${sluice_version}" DESCRIPTION "${sluice_description}" LANGUAGES C)
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
    message(FATAL_ERROR "Sluice builds for Linux, not for ${CMAKE_SYSTEM_NAME}")
endif()

include(CMakeDependentOption)
option(SLUICE_VULKAN "Build the GPU half, and not only the timer, the counters and traces" ON)
option(SLUICE_ITT "Build the library's sink for VTune" ON)
option(SLUICE_STATIC "Give sluice::static" ON)
cmake_dependent_option(SLUICE_PROGRAM "Build the program and its llama.cpp plug-in"
    ${PROJECT_IS_TOP_LEVEL} SLUICE_VULKAN OFF)
option(SLUICE_INSTALL "Add Sluice to the install" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(SLUICE_CPACK "Set CPack up for Sluice's own packages"
    ${PROJECT_IS_TOP_LEVEL} SLUICE_INSTALL OFF)

# The ABI only grows, but for the changelog's upgrade steps. So this does not follow the version.
set(sluice_soname libsluice.so.0)
set(sluice_shared_name libsluice.so.${PROJECT_VERSION})
# What Rust's standard library needs, less libc and libgcc, which the compiler adds. With nodelete,
# thread-local destructors and the fork handler outlive a dlclose of a library that embeds Sluice.
set(sluice_static_link_line -lutil -lrt -lpthread -lm -ldl -Wl,-z,nodelete)

include(cmake/find-cargo.cmake)
include(cmake/build.cmake)
if(SLUICE_INSTALL)
    include(cmake/install.cmake)
endif()
if(SLUICE_CPACK)
    include(cmake/packages.cmake)
endif()
