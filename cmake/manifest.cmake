# Reads what Cargo.toml already says.

set(sluice_manifest "${CMAKE_CURRENT_SOURCE_DIR}/Cargo.toml")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${sluice_manifest}")

function(sluice_read_manifest key pattern result)
    file(READ "${sluice_manifest}" text)
    if(NOT text MATCHES "\n${key} = \"(${pattern})")
        message(FATAL_ERROR "There is no ${key} in ${sluice_manifest}")
    endif()
    set(${result} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

# CMake's versions have no suffix such as -rc.1.
sluice_read_manifest(version "[0-9.]+" sluice_version)
sluice_read_manifest(rust-version "[0-9.]+" sluice_rust_version)
sluice_read_manifest(description "[^\"]+" sluice_description)
