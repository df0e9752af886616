# CPack: a tarball and a .deb of the install.

set(CPACK_GENERATOR TGZ)
# dpkg would give a cross build this machine's architecture and dependencies.
if(NOT CMAKE_CROSSCOMPILING)
    list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_VENDOR "The Sluice maintainers")
set(CPACK_PACKAGE_CONTACT "${CPACK_PACKAGE_VENDOR}" CACHE STRING "The Maintainer of the .deb")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/\\.git/" "^${PROJECT_SOURCE_DIR}/target/" "^${PROJECT_BINARY_DIR}/")

if(SLUICE_VULKAN)
    set(CPACK_PACKAGE_NAME sluice)
    set(CPACK_PACKAGE_DESCRIPTION "A C library and a llama.cpp plug-in, for models that do not fit in GPU memory.")
    # Debian has an unrelated `sluice`, with which `apt upgrade` would replace a package of that name.
    # It has a /usr/bin/sluice too.
    set(CPACK_DEBIAN_PACKAGE_NAME sluice-vk)
    set(CPACK_DEBIAN_PACKAGE_CONFLICTS "sluice, sluice-perf")
    # It is opened at run time, so dpkg-shlibdeps does not see it.
    set(CPACK_DEBIAN_PACKAGE_DEPENDS libvulkan1)
else()
    set(CPACK_PACKAGE_NAME sluice-perf)
    set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Measures a region of code with a timer and CPU counters")
    set(CPACK_PACKAGE_DESCRIPTION "Sluice's C library without its GPU half.")
    set(CPACK_DEBIAN_PACKAGE_NAME sluice-perf)
    # Sluice 0.1's whole package was named `sluice`.
    set(CPACK_DEBIAN_PACKAGE_CONFLICTS "sluice-vk, sluice (<< 0.2)")
endif()
set(CPACK_PACKAGE_FILE_NAME "${CPACK_PACKAGE_NAME}-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
# For the vendors' event names.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libpfm4)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# This also makes the package run ldconfig.
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_SLUICE_LICENCES "${CMAKE_INSTALL_DATAROOTDIR}/doc/sluice")
set(CPACK_PRE_BUILD_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/copyright.cmake")

include(CPack)
