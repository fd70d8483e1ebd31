# Defines errand_add_idl. It needs ErrandGenerate.cmake beside it, and the targets Errand::rpc, Errand::schema,
# Errand::capnpc and those of ErrandCapnp.cmake.
cmake_policy(VERSION 3.22)

# errand_add_idl(TARGET SCHEMA... [SRC_PREFIX DIR] [IMPORT_DIRS DIR...] [DEPENDS IDL_TARGET...])
#
# Makes a static library whose users can include "PATH.errand.h" for each SRC_PREFIX/PATH.capnp.
function(errand_add_idl target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" SRC_PREFIX "IMPORT_DIRS;DEPENDS")
  if(arg_KEYWORDS_MISSING_VALUES MATCHES SRC_PREFIX)
    message(FATAL_ERROR "errand_add_idl(${target}): SRC_PREFIX needs a folder")
  elseif(NOT arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "errand_add_idl(${target}): expected at least one .capnp file")
  endif()

  set(prefix "${CMAKE_CURRENT_SOURCE_DIR}")
  if(DEFINED arg_SRC_PREFIX)
    get_filename_component(prefix "${arg_SRC_PREFIX}" ABSOLUTE)
  endif()
  set(import_dirs "${prefix}")
  foreach(dir IN LISTS arg_IMPORT_DIRS)
    get_filename_component(dir "${dir}" ABSOLUTE)
    list(APPEND import_dirs "${dir}")
  endforeach()

  # Two lists in step: the schemas that DEPENDS compile, and the path by which each one's headers are included.
  set(known_schemas "")
  set(known_names "")
  foreach(dependency IN LISTS arg_DEPENDS)
    set(dirs "")
    if(TARGET ${dependency})
      get_target_property(dirs ${dependency} ERRAND_IMPORT_DIRS)
    endif()
    if(NOT dirs)
      message(FATAL_ERROR "errand_add_idl(${target}): DEPENDS ${dependency} is not from an earlier errand_add_idl")
    endif()
    get_target_property(schemas ${dependency} ERRAND_SCHEMAS)
    get_target_property(names ${dependency} ERRAND_SCHEMA_NAMES)
    list(APPEND import_dirs ${dirs})
    list(APPEND known_schemas ${schemas})
    list(APPEND known_names ${names})
  endforeach()
  list(REMOVE_DUPLICATES import_dirs)

  set(schemas "")
  set(names "")
  foreach(schema IN LISTS arg_UNPARSED_ARGUMENTS)
    get_filename_component(schema "${schema}" ABSOLUTE)
    cmake_path(IS_PREFIX prefix "${schema}" inside)
    if(NOT schema MATCHES "\\.capnp$")
      message(FATAL_ERROR "errand_add_idl(${target}): ${schema} is not a .capnp file")
    elseif(NOT inside)
      message(FATAL_ERROR "errand_add_idl(${target}): ${schema} is outside ${prefix}; give a SRC_PREFIX that holds it")
    endif()
    if(NOT schema IN_LIST schemas)
      file(RELATIVE_PATH name "${prefix}" "${schema}")
      list(APPEND schemas "${schema}")
      list(APPEND names "${name}")
    endif()
  endforeach()

  set(out "${CMAKE_CURRENT_BINARY_DIR}/${target}.errand")
  set(script "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/ErrandGenerate.cmake")
  set(search_dirs ${import_dirs} "$<TARGET_PROPERTY:Errand::schema,INTERFACE_INCLUDE_DIRECTORIES>"
                  "$<TARGET_PROPERTY:Errand::capnp,ERRAND_IMPORT_DIRS>")
  file(MAKE_DIRECTORY "${out}")
  add_library(${target} STATIC)
  foreach(schema name IN ZIP_LISTS schemas names)
    string(REGEX REPLACE "\\.capnp$" ".errand.h" header "${name}")
    set(outputs "${out}/${header}" "${out}/${name}.h" "${out}/${name}.c++")
    add_custom_command(
      OUTPUT ${outputs}
      COMMAND "${CMAKE_COMMAND}" "-DCAPNP=$<TARGET_FILE:Errand::capnp>" "-DCAPNPC_CXX=$<TARGET_FILE:Errand::capnpc_cxx>"
              "-DCAPNPC_ERRAND=$<TARGET_FILE:Errand::capnpc>" "-DPREFIX=${prefix}" "-DNAME=${name}" "-DOUT=${out}"
              "-DIMPORT_DIRS=${search_dirs}" "-DKNOWN_SCHEMAS=${known_schemas}" "-DKNOWN_NAMES=${known_names}"
              "-DOWN_SCHEMAS=${schemas}" -P "${script}"
      DEPENDS "${schema}" "${script}" Errand::capnpc Errand::capnpc_cxx
      DEPFILE "${out}/${name}.d"
      COMMENT "Compiling schema ${name}"
      VERBATIM)
    target_sources(${target} PRIVATE ${outputs})
  endforeach()

  list(APPEND known_schemas ${schemas})
  list(APPEND known_names ${names})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    ERRAND_IMPORT_DIRS "${import_dirs}"
    ERRAND_SCHEMAS "${known_schemas}"
    ERRAND_SCHEMA_NAMES "${known_names}")
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${out}>")
  target_link_libraries(${target} PUBLIC ${arg_DEPENDS} Errand::rpc Errand::schema)
endfunction()
