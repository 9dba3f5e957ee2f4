find_program(PROTOC protoc REQUIRED)

file(GLOB schemas CONFIGURE_DEPENDS *.proto)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
foreach(schema ${schemas})
  cmake_path(GET schema STEM stem)
  add_custom_command(
    OUTPUT ${generated}/messages/${stem}.pb.cc ${generated}/messages/${stem}.pb.h
    COMMAND ${PROTOC} -I ${PROJECT_SOURCE_DIR} --cpp_out=${generated} ${schema}
    DEPENDS ${schema} api.proto cluster.proto launcher.proto)
  list(APPEND schema_sources ${generated}/messages/${stem}.pb.cc)
endforeach()
add_library(space_schema STATIC ${schema_sources})
target_link_libraries(space_schema PUBLIC protobuf-lite)

space_library(space_messages . space_schema)
