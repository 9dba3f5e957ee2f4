# What `cmake --install` installs, and so what config/quickstart and the .deb hold. The target
# `installable` builds all of it.
include(CMakePackageConfigHelpers)
find_program(PYTHON3 python3 HINTS /usr/bin REQUIRED)

set(packaging ${CMAKE_CURRENT_LIST_DIR})

function(add_programs_beneath folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(type STREQUAL EXECUTABLE)
      list(APPEND programs ${target})
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  list(REMOVE_ITEM children ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/bench)
  foreach(child ${children})
    add_programs_beneath(${child})
  endforeach()
  set(programs ${programs} PARENT_SCOPE)
endfunction()

function(add_with_its_libraries target)
  if(NOT TARGET ${target} OR target MATCHES "::" OR target IN_LIST client_libraries)
    return()
  endif()
  list(APPEND client_libraries ${target})
  get_target_property(needed ${target} INTERFACE_LINK_LIBRARIES)
  foreach(library ${needed})
    string(REGEX REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1" library ${library})
    add_with_its_libraries(${library})
  endforeach()
  set(client_libraries ${client_libraries} PARENT_SCOPE)
endfunction()

# For a file that says /usr/local. The real prefix is known only when it is installed.
function(install_with_prefix source destination)
  install(CODE "
    file(READ \"${source}\" text)
    string(REPLACE /usr/local/ \"\${CMAKE_INSTALL_PREFIX}/\" text \"\${text}\")
    string(REPLACE @program@ \"${ARGN}\" text \"\${text}\")
    set(path \"\${CMAKE_INSTALL_PREFIX}/${destination}\")
    file(WRITE \"\$ENV{DESTDIR}\${path}\" \"\${text}\")
    file(CHMOD \"\$ENV{DESTDIR}\${path}\" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES \"\${path}\")")
endfunction()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)

# spaced looks for the programs of its sandboxes beside itself.
add_programs_beneath(${PROJECT_SOURCE_DIR})
install(TARGETS ${programs} DESTINATION bin)
install(PROGRAMS ${packaging}/space-setup DESTINATION bin)

# These scripts find each other as they do in a checkout.
install(DIRECTORY config DESTINATION share/space USE_SOURCE_PERMISSIONS
        REGEX "/config/(packaging|systemd|quickstart|make-deb)$" EXCLUDE)
install(DIRECTORY docs/ DESTINATION share/doc/space)

file(GLOB units CONFIGURE_DEPENDS config/systemd/*)
foreach(unit ${units})
  cmake_path(GET unit FILENAME name)
  install_with_prefix(${unit} lib/systemd/system/${name})
endforeach()

set(manuals ${PROJECT_BINARY_DIR}/manuals)
add_custom_command(
  OUTPUT ${manuals}/words.tsv
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${manuals}
  COMMAND ${PYTHON3} -B ${packaging}/manuals.py ${PROJECT_VERSION} ${manuals} 1=$<TARGET_FILE:space>
          8=$<TARGET_FILE:spaced> 8=$<TARGET_FILE:space-admin> 8=${packaging}/space-setup
  DEPENDS space spaced space-admin ${packaging}/space-setup ${packaging}/manuals.py
          ${packaging}/help_text.py
  VERBATIM)
install(DIRECTORY ${manuals}/man DESTINATION share)
install(FILES ${manuals}/words.tsv DESTINATION share/space/completion)
install(PROGRAMS ${packaging}/completion/candidates DESTINATION share/space/completion)
foreach(program space spaced space-admin space-setup)
  set(from ${packaging}/completion)
  install_with_prefix(${from}/bash.in share/bash-completion/completions/${program} ${program})
  install_with_prefix(${from}/zsh.in share/zsh/site-functions/_${program} ${program})
  install_with_prefix(${from}/fish.in share/fish/vendor_completions.d/${program}.fish ${program})
endforeach()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME client)

add_with_its_libraries(space_client)
set_target_properties(space_client PROPERTIES EXPORT_NAME client)
target_compile_features(space_client INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
install(TARGETS ${client_libraries} EXPORT space DESTINATION lib/space
        INCLUDES DESTINATION include/space)
install(EXPORT space NAMESPACE space:: FILE space-config.cmake DESTINATION lib/cmake/space)
write_basic_package_version_file(space-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/space-config-version.cmake DESTINATION lib/cmake/space)

install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/ DESTINATION include/space
        FILES_MATCHING PATTERN "*.h")
foreach(library ${client_libraries})
  get_property(sources TARGET ${library} PROPERTY SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
    list(APPEND header_folders ${folder})
  endforeach()
endforeach()
list(REMOVE_DUPLICATES header_folders)
foreach(folder ${header_folders})
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.hpp)
  install(FILES ${headers} DESTINATION include/space/${folder})
endforeach()

add_custom_target(installable ALL DEPENDS ${manuals}/words.tsv)
add_dependencies(installable ${programs} ${client_libraries})
