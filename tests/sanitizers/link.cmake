# A build with SPACE_SANITIZERS makes only these programs, which run on the host.
set(with_actors spaced space-admin space-cluster-tests)
set(programs space space-unit-tests ${with_actors})
get_directory_property(folders SUBDIRECTORIES)
foreach(folder ${folders})
  set_property(DIRECTORY ${folder} PROPERTY EXCLUDE_FROM_ALL TRUE)
endforeach()
add_custom_target(sanitized ALL)
add_dependencies(sanitized ${programs})

add_library(space_sanitizer_hooks OBJECT ${CMAKE_CURRENT_LIST_DIR}/hooks.cpp)
foreach(program ${programs})
  get_property(options TARGET ${program} PROPERTY LINK_OPTIONS)
  list(REMOVE_ITEM options -static)  # The runtimes find libc's functions through the loader.
  set_target_properties(${program} PROPERTIES LINK_OPTIONS "${options}")
  # At a fixed address, since each start would otherwise relocate millions of UBSan's descriptions.
  target_link_options(${program} PRIVATE -fsanitize=${SPACE_SANITIZERS} -no-pie -static-libasan
                      -static-libubsan -static-libtsan -Wl,--wrap=fork,--wrap=clone)
  target_link_libraries(${program} PRIVATE space_sanitizer_hooks)
endforeach()

if(SPACE_SANITIZERS STREQUAL thread)
  add_library(space_caf_ordering OBJECT ${CMAKE_CURRENT_LIST_DIR}/caf_ordering.cpp)
  foreach(program ${with_actors})
    target_link_libraries(${program} PRIVATE space_caf_ordering)
  endforeach()
endif()

# These take the longest to compile, and little of a test's time is spent in them.
foreach(target space_actor_support space_actors space_admin space_e2b spaced)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
