# Finds a cargo that can build Sluice, and chooses its folder and its target.

string(CONCAT advice "Sluice is built with cargo, from Rust ${sluice_rust_version} or later. "
    "Install or update Rust with rustup, or set SLUICE_CARGO to another cargo.")

# rustup's comes first, since a distribution's is often too old.
find_program(SLUICE_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin"
    NO_CMAKE_FIND_ROOT_PATH DOC "The cargo that builds Sluice")
if(NOT SLUICE_CARGO)
    message(FATAL_ERROR "cargo was not found.\n${advice}")
endif()

# In the source folder, where the build runs it too, since rustup chooses a toolchain by folder.
execute_process(COMMAND "${SLUICE_CARGO}" --version WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    RESULT_VARIABLE status OUTPUT_VARIABLE answer ERROR_VARIABLE complaint)
if(NOT status EQUAL 0 OR NOT answer MATCHES "^cargo ([0-9.]+)")
    message(FATAL_ERROR "cargo does not run: ${SLUICE_CARGO}: ${status}\n${complaint}${advice}")
elseif(CMAKE_MATCH_1 VERSION_LESS sluice_rust_version)
    message(FATAL_ERROR "cargo ${CMAKE_MATCH_1} is too old: ${SLUICE_CARGO}\n${advice}")
endif()

set(folder "${PROJECT_BINARY_DIR}/cargo")
if(NOT "$ENV{CARGO_TARGET_DIR}" STREQUAL "")
    # Cargo would take a relative one from the source tree, where it runs.
    get_filename_component(folder "$ENV{CARGO_TARGET_DIR}" ABSOLUTE BASE_DIR "${CMAKE_BINARY_DIR}")
endif()
set(SLUICE_CARGO_TARGET_DIR "${folder}" CACHE PATH "Where cargo keeps what it builds")

set(SLUICE_RUST_TARGET "" CACHE STRING "Rust's name for the target of a cross build")
if(CMAKE_CROSSCOMPILING AND NOT SLUICE_RUST_TARGET)
    message(FATAL_ERROR "A cross build needs SLUICE_RUST_TARGET, such as aarch64-unknown-linux-gnu")
endif()

# Cargo takes a linker as one file, so the toolchain's flags go in a script.
set(sluice_cross_compiler "${PROJECT_BINARY_DIR}/cross-cc")
if(SLUICE_RUST_TARGET)
    set(command "'${CMAKE_C_COMPILER}' ${CMAKE_C_COMPILER_ARG1} ${CMAKE_C_FLAGS_INIT}")
    if(CMAKE_SYSROOT)
        string(APPEND command " '--sysroot=${CMAKE_SYSROOT}'")
    endif()
    if(CMAKE_C_COMPILER_TARGET AND CMAKE_C_COMPILE_OPTIONS_TARGET)
        string(APPEND command " ${CMAKE_C_COMPILE_OPTIONS_TARGET}${CMAKE_C_COMPILER_TARGET}")
    endif()
    file(GENERATE OUTPUT "${sluice_cross_compiler}" CONTENT "#!/bin/sh\nexec ${command} \"$@\"\n"
        FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endif()
