# Finds the libraries that Errand consists of, and settles how they are built.

# errand_link_modules(TARGET PUBLIC|PRIVATE NAME MODULE... [HINT TEXT]) links pkg-config modules as PkgConfig::NAME, and
# notes them for the installed packages. HINT says what to do if one is missing.
function(errand_link_modules target scope name)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" HINT "")
  pkg_check_modules(${name} IMPORTED_TARGET GLOBAL ${arg_UNPARSED_ARGUMENTS})
  if(NOT ${name}_FOUND)
    list(JOIN arg_UNPARSED_ARGUMENTS " and " modules)
    message(FATAL_ERROR "Errand needs ${modules}: ${arg_HINT}")
  endif()
  set_target_properties(PkgConfig::${name} PROPERTIES ERRAND_MODULES "${arg_UNPARSED_ARGUMENTS}")
  target_link_libraries(${target} ${scope} PkgConfig::${name})
endfunction()

# errand_list_libraries(VARIABLE FOLDER...): the compiled libraries that those folders and their subfolders define.
function(errand_list_libraries variable)
  set(libraries "")
  set(folders ${ARGN})
  while(folders)
    list(POP_FRONT folders folder)
    get_directory_property(subfolders DIRECTORY "${folder}" SUBDIRECTORIES)
    list(APPEND folders ${subfolders})
    get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
    foreach(target IN LISTS targets)
      get_target_property(type ${target} TYPE)
      if(type MATCHES "^(STATIC|SHARED)_LIBRARY$")
        list(APPEND libraries ${target})
      endif()
    endforeach()
  endwhile()
  set(${variable} ${libraries} PARENT_SCOPE)
endfunction()

# Has a shared library export only what programs, and the other parts of Errand, can name.
function(errand_limit_exports target)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  list(TRANSFORM sources PREPEND "${folder}/" REGEX "^[^/]")
  # The command counts even if it is not built, so that a library is the same either way.
  set(users transport protocols rpc idl tools/errand tools/workloads)
  if(ERRAND_BUILD_TESTS)
    list(APPEND users tests)
  endif()
  set(script "${PROJECT_BINARY_DIR}/${target}.map")
  add_custom_target(${target}_exports
    COMMAND ${CMAKE_COMMAND} "-DROOT=${PROJECT_SOURCE_DIR}" "-DINCLUDE_DIR=${ERRAND_INCLUDE_DIR}" "-DOWN=${sources}"
            "-DUSERS=${users}" "-DOUTPUT=${script}" -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.cmake"
    BYPRODUCTS "${script}" VERBATIM)
  add_dependencies(${target} ${target}_exports)
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${script}")
endfunction()

function(errand_finish_library target)
  get_target_property(name ${target} EXPORT_NAME)
  if(NOT name)
    string(REGEX REPLACE "^errand_" "" name ${target})
  endif()
  # The headers inline parts of the implementation, so the ABI lasts for one minor version.
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} OUTPUT_NAME errand_${name}
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

  # So that the static libraries link into a plugin.
  if(NOT DEFINED CMAKE_POSITION_INDEPENDENT_CODE)
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  endif()
  # Without these, position-independent code neither inlines its own functions nor calls them directly.
  get_target_property(position_independent ${target} POSITION_INDEPENDENT_CODE)
  if(position_independent)
    target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  endif()
  get_target_property(type ${target} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
    # The layers call each other's internals, whatever visibility a parent project prefers.
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN ON)
    if(NOT target STREQUAL errand_schema)
      errand_limit_exports(${target})
    endif()
  endif()

  if(NOT PROJECT_IS_TOP_LEVEL)
    # A parent's warning flags are not meant for these headers, and it builds only what it links.
    set_property(TARGET ${target} PROPERTY INTERFACE_SYSTEM_INCLUDE_DIRECTORIES $<BUILD_INTERFACE:${ERRAND_INCLUDE_DIR}>)
    if(NOT ERRAND_INSTALL)
      set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
    endif()
  endif()
endfunction()
