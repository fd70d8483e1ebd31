include(ErrandIdl.cmake)

add_executable(capnpc-errand
  plugin/annotations.cpp
  plugin/cpp_names.cpp
  plugin/header_writer.cpp
  plugin/main.cpp
  plugin/reorder.cpp
  plugin/schema_set.cpp
  ../rpc/dynamic/pack_schema.cpp)
add_executable(Errand::capnpc ALIAS capnpc-errand)
set_target_properties(capnpc-errand PROPERTIES EXPORT_NAME capnpc)
target_link_libraries(capnpc-errand PRIVATE errand_transport PkgConfig::ERRAND_CAPNP)

# errand.capnp sits beside its header, as it installs, so one include folder serves both compilers.
set(schema ${ERRAND_INCLUDE_DIR}/errand/errand.capnp)
configure_file(errand.capnp ${schema} COPYONLY)
add_custom_command(
  OUTPUT ${schema}.h ${schema}.c++
  COMMAND Errand::capnp compile -o$<TARGET_FILE:Errand::capnpc_cxx>
          -I$<TARGET_PROPERTY:Errand::capnp,ERRAND_IMPORT_DIRS> errand/errand.capnp
  WORKING_DIRECTORY ${ERRAND_INCLUDE_DIR}
  DEPENDS ${schema} Errand::capnpc_cxx
  VERBATIM)
add_library(errand_schema ${schema}.c++)
add_library(Errand::schema ALIAS errand_schema)
set_target_properties(errand_schema PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(errand_schema PUBLIC $<BUILD_INTERFACE:${ERRAND_INCLUDE_DIR}>)
# Cap'n Proto's code for an interface refers to its own RPC library, whether or not that is used.
target_link_libraries(errand_schema PUBLIC PkgConfig::ERRAND_CAPNP_RPC)
