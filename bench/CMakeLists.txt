file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(space-bench ${sources})
target_link_libraries(space-bench PRIVATE space_client space_cli space_node btrfsutil)
add_dependencies(space-bench space)
