# A step of CPack's: writes the .deb's copyright file. It repeats the notices in full, since slim
# systems install no other file under /usr/share/doc.

if(NOT CPACK_GENERATOR STREQUAL "DEB")
    return()
endif()

set(licences "${CPACK_PACKAGING_INSTALL_PREFIX}")
cmake_path(APPEND licences "${CPACK_SLUICE_LICENCES}")
file(GLOB texts "${CPACK_TEMPORARY_DIRECTORY}${licences}/*")
set(copyright "${CPACK_TEMPORARY_DIRECTORY}/usr/share/doc/${CPACK_DEBIAN_PACKAGE_NAME}/copyright")
file(WRITE "${copyright}" "Sluice is offered under the MIT or the Apache 2.0 licence, as you choose.\n"
    "Both follow, and then the notices of the code that is built into it.\n")
foreach(path IN LISTS texts)
    cmake_path(GET path FILENAME name)
    file(READ "${path}" text)
    file(APPEND "${copyright}" "\n######## ${name}\n\n${text}")
endforeach()
