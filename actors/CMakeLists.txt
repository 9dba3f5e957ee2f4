space_library(space_actor_support support space_node space_client caf_core caf_io caf_openssl)
space_library(space_actors . space_actor_support)
target_precompile_headers(space_actors PRIVATE support/actor_state.hpp)
# GCC loses track of which half of a `result` a coroutine's frame holds.
target_compile_options(space_actors PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

add_executable(spaced spaced_main.cpp)
target_link_libraries(spaced PRIVATE space_actors space_e2b)
if(NOT SPACE_SANITIZERS)  # That build borrows them from the ordinary one.
  add_dependencies(spaced space-guest space-machine space-files)
endif()

space_library(space_admin admin space_actor_support space_cli edit)
set_source_files_properties(admin/node_link.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(space_admin PRIVATE $<$<CONFIG:Release>:-O1>)  # Nothing in it is hot.
add_executable(space-admin admin_main.cpp)
target_link_libraries(space-admin PRIVATE space_admin)
