add_executable(space-files main.cpp)
target_link_libraries(space-files PRIVATE space_templates space_changes)
