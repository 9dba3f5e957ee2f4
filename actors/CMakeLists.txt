space_library(space_actor_support support space_node space_client caf_core caf_io caf_openssl)
space_library(space_actors . space_actor_support)
target_precompile_headers(space_actors PRIVATE support/actor_state.hpp)

add_executable(spaced spaced_main.cpp)
target_link_libraries(spaced PRIVATE space_actors space_e2b)
add_dependencies(spaced space-guest space-machine space-files)

add_executable(space-admin admin_main.cpp)
target_link_libraries(space-admin PRIVATE space_actor_support space_client)
