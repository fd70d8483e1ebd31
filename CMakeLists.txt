cmake_minimum_required(VERSION 3.22)
project(Errand VERSION 0.2.0 DESCRIPTION "Actor-style RPC for C++20" LANGUAGES CXX)

option(ERRAND_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ERRAND_BUILD_TOOLS "Build the errand command and the examples" ${PROJECT_IS_TOP_LEVEL})
option(ERRAND_INSTALL "Add the rules that install Errand" ${PROJECT_IS_TOP_LEVEL})
option(ERRAND_RDMA "Build the RDMA transports, which need libibverbs" ON)
option(ERRAND_TLS "Build TLS, which needs OpenSSL 3" ON)
option(ERRAND_PYTHON "Build the Python package, which needs Python 3.11 and pybind11" OFF)
option(ERRAND_WERROR "Treat warnings in Errand's own code as errors" OFF)
option(ERRAND_UNITY "Compile the libraries in batches of files" ON)
set(ERRAND_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")
option(ERRAND_CHECK_INVARIANTS "Trap when Errand breaks one of its own rules; a sanitizer turns this on" OFF)
if(ERRAND_SANITIZE)
  set(ERRAND_CHECK_INVARIANTS ON)
endif()

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  find_program(ERRAND_CCACHE ccache)
  if(ERRAND_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${ERRAND_CCACHE})
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()

# These are scoped to this directory, so a parent project sees none of them.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-Wall -Wextra $<$<BOOL:${ERRAND_WERROR}>:-Werror>)
if(ERRAND_SANITIZE)
  add_compile_options(-fsanitize=${ERRAND_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # clang 14 cannot compile a coroutine with this check.
  add_compile_options($<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
  add_link_options(-fsanitize=${ERRAND_SANITIZE})
endif()

# Headers sit beside their sources; these links let the tree include them as they install.
set(ERRAND_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${ERRAND_INCLUDE_DIR}/errand)
foreach(layer transport protocols rpc)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${layer} ${ERRAND_INCLUDE_DIR}/errand/${layer} SYMBOLIC)
endforeach()

find_package(PkgConfig REQUIRED)
# Cap'n Proto's own CMake package needs the C language and OpenSSL, which a user's project may not have.
pkg_check_modules(ERRAND_CAPNP REQUIRED IMPORTED_TARGET GLOBAL capnp>=0.9.2)
pkg_check_modules(ERRAND_CAPNP_RPC REQUIRED IMPORTED_TARGET GLOBAL capnp-rpc>=0.9.2)
include(idl/ErrandCapnp.cmake)
if(NOT TARGET Errand::capnp)
  message(FATAL_ERROR "Errand needs the programs capnp and capnpc-c++: install capnproto")
endif()
include(tools/packaging/libraries.cmake)

add_subdirectory(transport)
add_subdirectory(protocols)
add_subdirectory(rpc)
add_subdirectory(rpc/dynamic)
add_subdirectory(idl)
# Cap'n Proto checks an index only under this definition, and a list's length is the peer's choice. The libraries have it
# too, since the linker may take their copy of an inline function for a user's.
foreach(library errand_rpc errand_schema)
  target_compile_definitions(${library} PUBLIC KJ_DEBUG)
endforeach()
# Parsing the same headers is most of the cost of these many small files, and the hot path gains by inlining.
set_target_properties(errand_transport errand_simulator errand_protocols errand_rpc capnpc-errand PROPERTIES
  UNITY_BUILD ${ERRAND_UNITY} UNITY_BUILD_BATCH_SIZE 64)
# Pairing two fresh 8-byte fields in one load stalls until the stores before it, those to a ring too, have landed.
set_property(TARGET errand_transport errand_protocols errand_rpc APPEND PROPERTY COMPILE_OPTIONS -fno-tree-slp-vectorize)
include(tools/packaging/ErrandDrivers.cmake)
include(tools/packaging/ErrandAwaits.cmake)

errand_list_libraries(ERRAND_LIBRARIES transport protocols rpc rpc/dynamic idl)
foreach(library IN LISTS ERRAND_LIBRARIES)
  errand_finish_library(${library})
endforeach()

if(ERRAND_PYTHON)
  add_subdirectory(rpc/python)
endif()

if(ERRAND_BUILD_TOOLS)
  add_subdirectory(tools/workloads)
  add_subdirectory(tools/errand)
  add_subdirectory(services/examples)
endif()

if(ERRAND_INSTALL)
  add_subdirectory(tools/packaging)
endif()

if(ERRAND_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
