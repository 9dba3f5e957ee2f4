space_library(space_cli . space_client)
target_link_libraries(space_cli PUBLIC space_registry)
# These two hold the large header-only libraries, and nothing in them is hot.
set_source_files_properties(command_line.cpp json.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

# Static, because loading shared libraries takes longer than starting a sandbox.
add_executable(space main.cpp)
target_link_libraries(space PRIVATE space_cli)
# Keeping the start-up code together saves a dozen page faults.
target_link_options(space PRIVATE -static -Wl,-z,keep-text-section-prefix)
# See main.cpp, which also makes getaddrinfo safe in a static program.
target_link_options(space PRIVATE -Wl,--wrap=OPENSSL_cpuid_setup)
