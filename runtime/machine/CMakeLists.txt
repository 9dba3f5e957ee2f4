space_library(space_machine . space_node)
add_executable(space-machine main.cpp)
target_link_libraries(space-machine PRIVATE space_machine)
# config/make-guest-image packs each library that it needs.
target_link_options(space-machine PRIVATE -Wl,--as-needed)
