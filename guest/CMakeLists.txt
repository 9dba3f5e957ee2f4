space_library(space_guest . space_os space_archive)
add_executable(space-guest main.cpp)
target_link_libraries(space-guest PRIVATE space_guest)
target_link_options(space-guest PRIVATE -static -Wl,-z,keep-text-section-prefix)
