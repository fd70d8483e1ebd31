# The Python package (docs/python.md). It is usable in place with PYTHONPATH=BUILD/python, and pip installs it.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
# Only its headers, so that it adds no flags and does not look for Python again.
set(PYBIND11_NOPYTHON ON)
find_package(pybind11 2.10 CONFIG REQUIRED)

Python_add_library(errand_python MODULE WITH_SOABI
  actors.cpp
  asyncio.cpp
  blocking.cpp
  bulk.cpp
  calls.cpp
  clusters.cpp
  core.cpp
  memory.cpp
  messaging.cpp
  module.cpp
  nodes.cpp
  objects.cpp
  pending.cpp
  readers.cpp
  schemas.cpp
  types.cpp
  writer.cpp)
target_link_libraries(errand_python PRIVATE errand_dynamic pybind11::headers)
target_compile_definitions(errand_python PRIVATE ERRAND_PYTHON_VERSION="${PROJECT_VERSION}")
# Another module in the process may have an Errand of its own.
target_link_options(errand_python PRIVATE LINKER:--exclude-libs,ALL)
set(package ${PROJECT_BINARY_DIR}/python/errand)
set_target_properties(errand_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
  CXX_VISIBILITY_PRESET hidden UNITY_BUILD ${ERRAND_UNITY} UNITY_BUILD_BATCH_SIZE 64)

# errand.load runs the schema compiler, so the package has its own, with the schemas that others import.
file(GLOB sources CONFIGURE_DEPENDS errand/*.py errand/*.pyi errand/py.typed)
file(GLOB capnp_schemas ${ERRAND_CAPNP_RPC_INCLUDEDIR}/capnp/*.capnp)
file(REAL_PATH ${ERRAND_CAPNP_PROGRAM} compiler)
function(errand_add_to_package folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  foreach(file IN LISTS ARGN)
    cmake_path(GET file FILENAME name)
    file(CREATE_LINK ${file} ${package}/${folder}/${name} SYMBOLIC)
  endforeach()
  if(SKBUILD)
    install(FILES ${ARGN} DESTINATION errand/${folder})
  endif()
endfunction()
errand_add_to_package(. ${sources})
errand_add_to_package(include/capnp ${capnp_schemas})
errand_add_to_package(include/errand ${PROJECT_SOURCE_DIR}/idl/errand.capnp ${PROJECT_SOURCE_DIR}/idl/builtin.capnp)
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${compiler} ${package}/bin/capnp SYMBOLIC)

if(NOT SKBUILD)
  return()
endif()
# A wheel carries Cap'n Proto's libraries too. Unlike RUNPATH, RPATH also finds those that they need in turn.
set_target_properties(errand_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
target_link_options(errand_python PRIVATE LINKER:--disable-new-dtags)
install(TARGETS errand_python DESTINATION errand)
install(PROGRAMS ${compiler} DESTINATION errand/bin RENAME capnp)
install(CODE "
  file(GET_RUNTIME_DEPENDENCIES MODULES [[$<TARGET_FILE:errand_python>]] EXECUTABLES [[${compiler}]]
       RESOLVED_DEPENDENCIES_VAR libraries DIRECTORIES [[${ERRAND_CAPNP_RPC_LIBDIR}]]
       PRE_INCLUDE_REGEXES ^libcapnp ^libkj PRE_EXCLUDE_REGEXES .)
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(REAL_PATH \${library} library)
    file(INSTALL \${library} DESTINATION \${CMAKE_INSTALL_PREFIX}/errand/lib RENAME \${name})
  endforeach()")
