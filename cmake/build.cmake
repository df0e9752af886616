# The build's rules, and the targets that a parent project links.

set(sluice_shared "${PROJECT_BINARY_DIR}/lib/${sluice_shared_name}")
set(sluice_links "${PROJECT_BINARY_DIR}/lib/${sluice_soname}" "${PROJECT_BINARY_DIR}/lib/libsluice.so")
set(sluice_static "${PROJECT_BINARY_DIR}/lib/libsluice.a")
set(sluice_rust_archive "${PROJECT_BINARY_DIR}/libsluice-rust.a")
set(sluice_program "${PROJECT_BINARY_DIR}/bin/sluice")
set(sluice_plug_in "${PROJECT_BINARY_DIR}/bin/libsluice_llama.so")
set(sluice_library_notices "${PROJECT_BINARY_DIR}/NOTICES-library")
set(sluice_program_notices "${PROJECT_BINARY_DIR}/NOTICES-program")
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/lib" "${PROJECT_BINARY_DIR}/bin")

# Cargo runs only when a source has changed, since each run compiles Sluice anew.
function(sluice_add_cargo_rule)
    cmake_parse_arguments(PARSE_ARGV 0 rule "" "COMMENT;NOTICES" "ARGUMENTS;OURS;NAMES;OUTPUTS;SOURCES")
    set(script "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run-cargo.cmake")
    list(TRANSFORM rule_SOURCES PREPEND "${PROJECT_SOURCE_DIR}/")
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${rule_SOURCES})
    add_custom_command(OUTPUT ${rule_OUTPUTS} "${rule_NOTICES}"
        COMMAND "${CMAKE_COMMAND}" "-DCARGO=${SLUICE_CARGO}" "-DTARGET_DIR=${SLUICE_CARGO_TARGET_DIR}"
            "-DRUST_TARGET=${SLUICE_RUST_TARGET}" "-DC_COMPILER=${sluice_cross_compiler}"
            "-DARGUMENTS=${rule_ARGUMENTS}" "-DOURS=${rule_OURS}" "-DNOTICES=${rule_NOTICES}"
            "-DNAMES=${rule_NAMES}" "-DOUTPUTS=${rule_OUTPUTS}" -P "${script}"
        DEPENDS ${sources} Cargo.toml Cargo.lock build.rs "${script}" cmake/notices.cmake
        WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" COMMENT "${rule_COMMENT}" USES_TERMINAL VERBATIM)
endfunction()

set(features "")
if(SLUICE_VULKAN)
    list(APPEND features --features=vulkan)
endif()
if(SLUICE_ITT)
    list(APPEND features --features=itt)
endif()

# The SONAME is set here, so that what plain `cargo build` makes needs no links.
sluice_add_cargo_rule(COMMENT "Building Sluice's library with cargo"
    ARGUMENTS rustc --package=sluice-vk --lib --crate-type=cdylib,staticlib --no-default-features ${features}
        -- "-Clink-arg=-Wl,-soname,${sluice_soname}"
    OURS sluice-vk
    NOTICES "${sluice_library_notices}"
    NAMES libsluice.so libsluice.a
    OUTPUTS "${sluice_shared}" "${sluice_rust_archive}"
    SOURCES src/* shaders/*)
add_custom_command(OUTPUT ${sluice_links}
    COMMAND "${CMAKE_COMMAND}" -E create_symlink "${sluice_shared_name}" "${sluice_soname}"
    COMMAND "${CMAKE_COMMAND}" -E create_symlink "${sluice_soname}" libsluice.so
    DEPENDS "${sluice_shared}" WORKING_DIRECTORY "${PROJECT_BINARY_DIR}/lib" VERBATIM)
add_custom_target(sluice_build_shared ALL DEPENDS "${sluice_shared}" ${sluice_links})

include(cmake/sluice-targets.cmake)
sluice_import_shared("${sluice_shared}" "${sluice_soname}" "${PROJECT_SOURCE_DIR}/include" GLOBAL)
add_dependencies(sluice::sluice sluice_build_shared)

if(SLUICE_STATIC)
    # GNU ld, whatever links the host: the other linkers lack some of the options.
    execute_process(COMMAND "${CMAKE_C_COMPILER}" -print-prog-name=ld.bfd
        OUTPUT_VARIABLE linker OUTPUT_STRIP_TRAILING_WHITESPACE)
    find_program(SLUICE_GNU_LD NAMES "${linker}" NO_CMAKE_FIND_ROOT_PATH DOC "GNU ld, for the static library")
    if(NOT SLUICE_GNU_LD OR NOT CMAKE_READELF OR NOT CMAKE_OBJCOPY OR NOT CMAKE_AR)
        message(FATAL_ERROR "Sluice's static library needs GNU binutils. Install them, or set SLUICE_STATIC=OFF.")
    endif()
    add_custom_command(OUTPUT "${sluice_static}"
        COMMAND "${CMAKE_COMMAND}" "-DINPUT=${sluice_rust_archive}" "-DOUTPUT=${sluice_static}"
            "-DLINKER=${SLUICE_GNU_LD}" "-DREADELF=${CMAKE_READELF}" "-DOBJCOPY=${CMAKE_OBJCOPY}"
            "-DAR=${CMAKE_AR}" -P "${CMAKE_CURRENT_LIST_DIR}/localise.cmake"
        DEPENDS "${sluice_rust_archive}" cmake/localise.cmake VERBATIM)
    add_custom_target(sluice_build_static DEPENDS "${sluice_static}")
    # Or make would run cargo for both targets at once.
    add_dependencies(sluice_build_static sluice_build_shared)
    if(PROJECT_IS_TOP_LEVEL OR SLUICE_INSTALL)
        set_target_properties(sluice_build_static PROPERTIES EXCLUDE_FROM_ALL OFF)
    endif()
    sluice_import_static("${sluice_static}" "${sluice_static_link_line}" "${PROJECT_SOURCE_DIR}/include" GLOBAL)
    add_dependencies(sluice::static sluice_build_static)
endif()

if(SLUICE_PROGRAM)
    sluice_add_cargo_rule(COMMENT "Building Sluice's program and plug-in with cargo"
        ARGUMENTS build --package=sluice-vk --package=sluice-cli --package=sluice-llama
        OURS sluice-vk sluice-cli sluice-llama sluice-layer-base
        NOTICES "${sluice_program_notices}"
        NAMES sluice libsluice_llama.so
        OUTPUTS "${sluice_program}" "${sluice_plug_in}"
        SOURCES src/* shaders/* cli/*.rs cli/Cargo.toml integrations/*.rs integrations/Cargo.toml)
    add_custom_target(sluice_build_program ALL DEPENDS "${sluice_program}" "${sluice_plug_in}")
endif()
