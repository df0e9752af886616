# A host that gets Sluice by the route ROUTE, and links MAIN against each library.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C)

if(ROUTE STREQUAL "find_package")
    find_package(sluice ${VERSION} REQUIRED ${COMPONENTS})
    # As a dependency of the host's would.
    find_package(sluice REQUIRED)
elseif(ROUTE STREQUAL "add_subdirectory")
    add_subdirectory("${SLUICE_SOURCE}" sluice)
elseif(ROUTE STREQUAL "FetchContent")
    include(FetchContent)
    FetchContent_Declare(sluice GIT_REPOSITORY "${SLUICE_GIT_URL}" GIT_TAG main)
    FetchContent_MakeAvailable(sluice)
else()
    message(FATAL_ERROR "There is no route '${ROUTE}'")
endif()

add_executable(with_shared "${MAIN}")
target_link_libraries(with_shared PRIVATE sluice::sluice m)
add_executable(with_static "${MAIN}")
target_link_libraries(with_static PRIVATE sluice::static m)
