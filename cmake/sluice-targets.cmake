# The targets that hosts link, the same from a build and from an install.
# Further arguments go to add_library.

function(sluice_import_shared file soname headers)
    add_library(sluice::sluice SHARED IMPORTED ${ARGN})
    set_target_properties(sluice::sluice PROPERTIES
        IMPORTED_LOCATION "${file}" IMPORTED_SONAME "${soname}" INTERFACE_INCLUDE_DIRECTORIES "${headers}")
endfunction()

function(sluice_import_static file link_line headers)
    add_library(sluice::static STATIC IMPORTED ${ARGN})
    set_target_properties(sluice::static PROPERTIES
        IMPORTED_LOCATION "${file}" INTERFACE_LINK_LIBRARIES "${link_line}" INTERFACE_INCLUDE_DIRECTORIES "${headers}")
endfunction()
