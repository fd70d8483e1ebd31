# Each way of adopting Errand (docs/installing.md), tried on the project in project/.

# Never built: it is here for the linter.
errand_add_idl(packaging_idl project/counter.capnp project/shelf.capnp SRC_PREFIX project)
add_library(packaging_project OBJECT
  awaits.cpp messaging_awaits.cpp
  project/call.cpp project/indexes.cpp project/load.cpp project/plugin.cpp project/simulate.cpp)
target_link_libraries(packaging_project PRIVATE packaging_idl Errand::libevent)
set_target_properties(packaging_idl packaging_project PROPERTIES EXCLUDE_FROM_ALL ON)

if(EXISTS /usr/bin/dpkg-deb)
  add_test(NAME dev_refuses_services COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/services)
endif()

# A user's program would lack the sanitizers' libraries.
if(ERRAND_SANITIZE OR NOT ERRAND_INSTALL OR NOT ERRAND_BUILD_TOOLS OR NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

# The project gets the compiler and the dependencies that this build has.
string(STRIP "${CMAKE_CXX_COMPILER_LAUNCHER} ${CMAKE_CXX_COMPILER}" compiler)
set(modules ${CMAKE_PREFIX_PATH})
list(TRANSFORM modules APPEND /lib/pkgconfig)
string(JOIN : modules ${modules} $ENV{PKG_CONFIG_PATH})

# errand_add_packaging_test(NAME WAY BUILD_DIRECTORY SHARED RDMA TLS): the last three say how that Errand is built.
function(errand_add_packaging_test name way build shared rdma tls)
  add_test(NAME packaging_${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${way} ${build} ${CMAKE_CURRENT_BINARY_DIR}/${name})
  set_property(TEST packaging_${name} PROPERTY ENVIRONMENT
    "CXX=${compiler}" "CXXFLAGS=${CMAKE_CXX_FLAGS}" "LDFLAGS=${CMAKE_EXE_LINKER_FLAGS}" "PKG_CONFIG_PATH=${modules}"
    "CMAKE_GENERATOR=${CMAKE_GENERATOR}" "SHARED=$<BOOL:${shared}>" "RDMA=$<BOOL:${rdma}>" "TLS=$<BOOL:${tls}>")
endfunction()

foreach(way headers find_package pkg_config deb)
  errand_add_packaging_test(${way} ${way} ${PROJECT_BINARY_DIR} "${BUILD_SHARED_LIBS}" ${ERRAND_RDMA} ${ERRAND_TLS})
endforeach()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  errand_add_packaging_test(awaits awaits ${PROJECT_BINARY_DIR} "${BUILD_SHARED_LIBS}" ${ERRAND_RDMA} ${ERRAND_TLS})
endif()

# One more build of Errand serves every other choice: a subproject, shared, and without RDMA and TLS.
set(fetched ${CMAKE_CURRENT_BINARY_DIR}/fetch_content/out)
errand_add_packaging_test(fetch_content fetch_content ${fetched} ON OFF OFF)
set_tests_properties(packaging_fetch_content PROPERTIES LABELS full FIXTURES_SETUP fetched COST 1000)
foreach(way find_package pkg_config)
  errand_add_packaging_test(shared_${way} ${way} ${fetched} ON OFF OFF)
  set_tests_properties(packaging_shared_${way} PROPERTIES LABELS full FIXTURES_REQUIRED fetched)
endforeach()

if(CMAKE_EXPORT_COMPILE_COMMANDS AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_test(NAME packaging_aarch64 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/aarch64 ${PROJECT_BINARY_DIR})
  set_tests_properties(packaging_aarch64 PROPERTIES LABELS full)
endif()
