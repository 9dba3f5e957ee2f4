find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/*_test.cpp unit/cluster/*_test.cpp)
add_executable(space-unit-tests ${unit_tests})
target_link_libraries(space-unit-tests PRIVATE space_node space_client space_cli space_guest
                                               GTest::gmock_main rapidcheck)
target_precompile_headers(space-unit-tests PRIVATE <gmock/gmock.h> <messages/result.hpp>)
# Tests take a third of the time to compile, and still run in moments.
target_compile_options(space-unit-tests PRIVATE -O0)
gtest_discover_tests(space-unit-tests DISCOVERY_MODE PRE_TEST
                     WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

file(GLOB cluster_tests CONFIGURE_DEPENDS cluster/*_test.cpp)
add_executable(space-cluster-tests ${cluster_tests})
target_link_libraries(space-cluster-tests PRIVATE space_actors space_client GTest::gmock_main)
target_compile_options(space-cluster-tests PRIVATE -O0)
add_dependencies(space-cluster-tests spaced)
gtest_discover_tests(space-cluster-tests DISCOVERY_MODE PRE_TEST)

add_executable(space-example ../docs/examples/lifecycle.cpp)
target_link_libraries(space-example PRIVATE space_actor_support)
target_compile_options(space-example PRIVATE -O0)
