# The install. Its files find each other by relative paths, so it can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(PROGRAMS "${sluice_shared}" DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(FILES ${sluice_links} DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(DIRECTORY include/ DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
set(licences "${CMAKE_INSTALL_DATAROOTDIR}/doc/sluice")
install(FILES LICENSE-APACHE LICENSE-MIT "${sluice_library_notices}" DESTINATION "${licences}")
if(SLUICE_VULKAN)
    install(FILES cmake/NOTICES-ggml DESTINATION "${licences}")
endif()
# Rust's standard library is in every binary. A toolchain from rustup has its notices; others may not.
cmake_path(GET SLUICE_CARGO PARENT_PATH tools)
find_program(sluice_rustc rustc HINTS "${tools}" NO_CACHE NO_CMAKE_FIND_ROOT_PATH)
execute_process(COMMAND "${sluice_rustc}" --print sysroot WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    OUTPUT_VARIABLE toolchain OUTPUT_STRIP_TRAILING_WHITESPACE)
install(FILES "${toolchain}/share/doc/rust/COPYRIGHT-library.html" DESTINATION "${licences}"
    RENAME NOTICES-rust.html OPTIONAL)
if(SLUICE_STATIC)
    install(FILES "${sluice_static}" DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()

if(SLUICE_PROGRAM)
    # The program looks in these two only, and not in a multiarch folder such as lib/x86_64-linux-gnu.
    if(CMAKE_INSTALL_LIBDIR MATCHES "(^|/)lib64$")
        cmake_path(SET folder NORMALIZE "${CMAKE_INSTALL_BINDIR}/../lib64/sluice")
    else()
        cmake_path(SET folder NORMALIZE "${CMAKE_INSTALL_BINDIR}/../lib/sluice")
    endif()
    install(PROGRAMS "${sluice_program}" DESTINATION "${CMAKE_INSTALL_BINDIR}")
    install(PROGRAMS "${sluice_plug_in}" DESTINATION "${folder}")
    install(FILES "${sluice_program_notices}" DESTINATION "${licences}")
endif()

# Not the binary folder itself, where find_package would take them for an install.
set(generated "${PROJECT_BINARY_DIR}/to-install")
set(folder "${CMAKE_INSTALL_LIBDIR}/cmake/sluice")
configure_package_config_file(cmake/sluice-config.cmake.in "${generated}/sluice-config.cmake"
    INSTALL_DESTINATION "${folder}" PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR
    NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file("${generated}/sluice-config-version.cmake" COMPATIBILITY AnyNewerVersion)
install(FILES "${generated}/sluice-config.cmake" "${generated}/sluice-config-version.cmake"
    cmake/sluice-targets.cmake DESTINATION "${folder}")

function(sluice_install_pc name libraries private_libraries)
    if(IS_ABSOLUTE "${CMAKE_INSTALL_LIBDIR}")
        set(pc_prefix "${CMAKE_INSTALL_PREFIX}")
    else()
        file(RELATIVE_PATH up "/${CMAKE_INSTALL_LIBDIR}/pkgconfig" /)
        string(REGEX REPLACE "/$" "" pc_prefix "\${pcfiledir}/${up}")
    endif()
    # An absolute folder replaces the prefix.
    set(pc_libdir "\${prefix}")
    set(pc_includedir "\${prefix}")
    cmake_path(APPEND pc_libdir "${CMAKE_INSTALL_LIBDIR}")
    cmake_path(APPEND pc_includedir "${CMAKE_INSTALL_INCLUDEDIR}")
    configure_file(cmake/sluice.pc.in "${generated}/${name}.pc" @ONLY)
    install(FILES "${generated}/${name}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()

list(JOIN sluice_static_link_line " " link_line)
sluice_install_pc(sluice -lsluice "${link_line}")
if(SLUICE_STATIC)
    # `pkg-config --static` still says -lsluice, for which a linker prefers the shared library.
    sluice_install_pc(sluice-static "-l:libsluice.a ${link_line}" "")
endif()
