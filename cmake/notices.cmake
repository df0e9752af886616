# Gathers the licences of the published crates in cargo's messages, which ask to go with a binary.

function(sluice_write_notices messages file)
    string(REGEX MATCHALL "\"package_id\":\"registry[^\"]*\",\"manifest_path\":\"[^\"]*" crates "${messages}")
    list(TRANSFORM crates REPLACE ".*\"(.*)/Cargo.toml" "\\1")
    list(REMOVE_DUPLICATES crates)
    list(SORT crates)
    if(NOT crates)
        message(FATAL_ERROR "cargo named none of the crates that it used")
    endif()
    file(WRITE "${file}" "Sluice was built with these crates. Some of them only ran during the build.\n"
        "A crate that comes with no text, and offers Apache-2.0, is used under LICENSE-APACHE.\n")
    foreach(folder IN LISTS crates)
        cmake_path(GET folder FILENAME crate)
        file(STRINGS "${folder}/Cargo.toml" licence REGEX "^license = " LIMIT_COUNT 1)
        file(APPEND "${file}" "\n==== ${crate}: ${licence}\n")
        file(GLOB texts LIST_DIRECTORIES false
            "${folder}/[Ll][Ii][Cc][Ee][Nn]*" "${folder}/LICENSES/*" "${folder}/COPY*" "${folder}/NOTICE*")
        foreach(path IN LISTS texts)
            file(READ "${path}" text)
            file(APPEND "${file}" "\n${text}")
        endforeach()
    endforeach()
endfunction()
