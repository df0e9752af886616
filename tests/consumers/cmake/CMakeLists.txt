# A host that gets Sluice by the route ROUTE, and links MAIN against each library.
# The files in manual/ are the samples of docs/install.md, each named after its last command.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C)

if(ROUTE STREQUAL "checked")
    find_package(sluice ${VERSION} REQUIRED ${COMPONENTS})
    # As a dependency of the host's would.
    find_package(sluice REQUIRED)
else()
    include("manual/${ROUTE}.cmake")
endif()

add_executable(engine "${MAIN}")
include(manual/target_link_libraries.cmake)
target_link_libraries(engine PRIVATE m)
set_target_properties(engine PROPERTIES OUTPUT_NAME with_shared)
add_executable(with_static "${MAIN}")
target_link_libraries(with_static PRIVATE sluice::static m)
