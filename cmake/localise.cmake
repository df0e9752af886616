# A build step: makes the archive OUTPUT from INPUT, with only the sluice_ symbols left global.
#
# Rust's own archive defines its standard library, compiler built-ins and ITT. They would clash with
# a host's, or replace them. Once the members are one object, nothing outside needs those names.
cmake_minimum_required(VERSION 3.22)

function(run)
    execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Gives `option` for each symbol of `file` whose line in the table ends in `pattern`.
function(for_symbols file pattern option result)
    execute_process(COMMAND "${READELF}" --wide --symbols "${file}"
        OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL "${pattern}" found "${table}")
    list(TRANSFORM found REPLACE ".* " "${option}=")
    set(${result} "${found}" PARENT_SCOPE)
endfunction()

for_symbols("${INPUT}" "GLOBAL +DEFAULT +[0-9]+ sluice_[^ \n]+" --undefined roots)
if(NOT roots)
    message(FATAL_ERROR "${INPUT} defines no sluice_ symbol")
endif()

cmake_path(REPLACE_EXTENSION OUTPUT .o OUTPUT_VARIABLE object)
# Groups are dissolved, or the host's link would drop ours for another Rust library's of the same
# name. -d gives common symbols a place, without which they cannot be local.
run("${LINKER}" --relocatable --force-group-allocation -d --gc-sections --strip-debug
    ${roots} "${INPUT}" -o "${object}")
# What only dropped code named would come out as a strong reference, even if it was a weak one.
for_symbols("${object}" "LOCAL +[A-Z]+ +UND [^ \n]+" --strip-symbol unused)
# A linker plug-in would read the merged bitcode, which is no longer valid.
run("${OBJCOPY}" --wildcard --keep-global-symbol=sluice_* ${unused} --remove-section=.llvmbc
    --remove-section=.llvmcmd --remove-section=.llvm_addrsig "${object}")
file(REMOVE "${OUTPUT}")
run("${AR}" rcsD "${OUTPUT}" "${object}")
file(REMOVE "${object}")
