# A build step: runs CARGO with ARGUMENTS in TARGET_DIR, and copies the files NAMES to OUTPUTS.
# It builds the packages OURS anew, and writes the other packages' licences to NOTICES.
cmake_minimum_required(VERSION 3.22)

# Cargo gives these files one name for all features, so another build could replace them before the copy.
file(MAKE_DIRECTORY "${TARGET_DIR}")
file(LOCK "${TARGET_DIR}/sluice-cmake.lock")

# Make names its job server here, but does not hand it down.
unset(ENV{MAKEFLAGS})
unset(ENV{MFLAGS})

# Cargo takes rustc from PATH, where there may be none, or another toolchain's.
cmake_path(GET CARGO PARENT_PATH tools)
find_program(rustc rustc)
if(EXISTS "${tools}/rustc" AND NOT rustc STREQUAL "${tools}/rustc")
    set(ENV{PATH} "${tools}:$ENV{PATH}")
endif()

set(ENV{CARGO_TARGET_DIR} "${TARGET_DIR}")
set(options --release --locked)
if(RUST_TARGET)
    list(APPEND options "--target=${RUST_TARGET}")
    string(MAKE_C_IDENTIFIER "${RUST_TARGET}" name)
    string(TOUPPER "CARGO_TARGET_${name}_LINKER" linker)
    foreach(variable "CC_${name}" "${linker}")
        if(NOT DEFINED ENV{${variable}})
            set(ENV{${variable}} "${C_COMPILER}")
        endif()
    endforeach()
endif()

# Cargo goes by the files' times, and so would take another checkout's build in this folder for ours.
list(TRANSFORM OURS PREPEND --package=)
execute_process(COMMAND "${CARGO}" clean --quiet ${options} ${OURS} COMMAND_ERROR_IS_FATAL ANY)

list(INSERT ARGUMENTS 1 ${options} --message-format=json-render-diagnostics)
execute_process(COMMAND "${CARGO}" ${ARGUMENTS} OUTPUT_VARIABLE messages COMMAND_ERROR_IS_FATAL ANY)

include("${CMAKE_CURRENT_LIST_DIR}/notices.cmake")
sluice_write_notices("${messages}" "${NOTICES}")

# Cargo is asked where the files are, since a user's configuration can move them.
foreach(name output IN ZIP_LISTS NAMES OUTPUTS)
    string(REPLACE "." "\\." pattern "${name}")
    if(NOT messages MATCHES "\"([^\"]*/release/${pattern})\"")
        message(FATAL_ERROR "cargo did not make ${name}")
    endif()
    # A running program keeps the old file.
    file(REMOVE "${output}")
    file(COPY_FILE "${CMAKE_MATCH_1}" "${output}")
endforeach()
