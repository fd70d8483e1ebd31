# Uses errand_add_idl from another project, through imported targets and in folders whose names have spaces.
# Usage: cmake -DIDL_DIR=DIR -DPLUGIN=PROGRAM -DINCLUDE_DIR=DIR -DCOMPILER=PROGRAM -DGENERATOR=NAME -DSCRATCH=DIR
#              -P project_test.cmake
cmake_minimum_required(VERSION 3.22)

set(source "${SCRATCH}/a project")
set(build "${SCRATCH}/its build")
file(REMOVE_RECURSE "${SCRATCH}")
file(COPY "${PLUGIN}" DESTINATION "${source}")

function(write_project calls)
  file(CONFIGURE OUTPUT "${source}/CMakeLists.txt" @ONLY CONTENT [[
    cmake_minimum_required(VERSION 3.22)
    project(User CXX)
    add_compile_options(-Wall -Wextra -Werror -Woverloaded-virtual)
    find_package(PkgConfig REQUIRED)
    pkg_check_modules(ERRAND_CAPNP_RPC REQUIRED IMPORTED_TARGET capnp-rpc)
    include("@IDL_DIR@/ErrandCapnp.cmake")
    include("@IDL_DIR@/ErrandIdl.cmake")
    add_executable(Errand::capnpc IMPORTED)
    set_target_properties(Errand::capnpc PROPERTIES IMPORTED_LOCATION "@source@/capnpc-errand")
    add_library(Errand::rpc INTERFACE IMPORTED)
    target_compile_features(Errand::rpc INTERFACE cxx_std_20)
    add_library(Errand::schema INTERFACE IMPORTED)
    target_include_directories(Errand::schema INTERFACE "@INCLUDE_DIR@")
    target_link_libraries(Errand::schema INTERFACE PkgConfig::ERRAND_CAPNP_RPC)
    @calls@
  ]])
endfunction()

# cmake(OUTCOME PATTERN ARGUMENT...): OUTCOME is `passes` or `fails`. Sets `output`.
function(cmake expected pattern)
  execute_process(COMMAND "${CMAKE_COMMAND}" ${ARGN} RESULT_VARIABLE status OUTPUT_VARIABLE text ERROR_VARIABLE text)
  string(REGEX REPLACE "[ \n]+" " " output "${text}")
  set(outcome fails)
  if(status EQUAL 0)
    set(outcome passes)
  endif()
  if(NOT outcome STREQUAL expected OR NOT output MATCHES "${pattern}")
    message(FATAL_ERROR "expected that cmake ${ARGN} ${expected} with '${pattern}':\n${text}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

set(configure -S "${source}" -B "${build}" -G "${GENERATOR}" "-DCMAKE_CXX_COMPILER=${COMPILER}")

write_project([[errand_add_idl(nothing)]])
cmake(fails "at least one .capnp" ${configure})
write_project([[errand_add_idl(outside a.capnp SRC_PREFIX sub)]])
cmake(fails "a.capnp is outside" ${configure})
write_project([[errand_add_idl(orphan a.capnp DEPENDS Errand::rpc)]])
cmake(fails "Errand::rpc is not from an earlier errand_add_idl" ${configure})

# The service imports its base from another target by a relative path. That imports a file which no target compiles.
string(ASCII 239 187 191 bom)
set(limits "${source}/third party/limits.capnp")
file(WRITE "${limits}" "@0xb3d1f0a6c2e47a20; const patience :Text = \"3s\";")
file(WRITE "${source}/api/common types/base.capnp" "${bom}@0xb3d1f0a6c2e47a21;\r\n"
     "using Errand = import \"/errand/errand.capnp\";\r\nusing Limits = import \"/limits.capnp\";\r\n"
     "interface Base {\r\n  # A comment.\r\n  get @0 () $Errand.timeout(Limits.patience);\r\n}\r\n")
file(WRITE "${source}/api/v 1/my service.capnp"
     [[@0xb3d1f0a6c2e47a22; interface Service extends(import "../common types/base.capnp".Base) {}]])
# Two schemas of one target, one of which finds the other through IMPORT_DIRS.
file(WRITE "${source}/shared/time/stamp.capnp" "@0xb3d1f0a6c2e47a23; struct Stamp {}")
file(WRITE "${source}/api/clock.capnp"
     [[@0xb3d1f0a6c2e47a24; struct Clock { now @0 :import "/time/stamp.capnp".Stamp; }]])
file(WRITE "${source}/user.cpp" [[
  #include "api/clock.errand.h"
  #include "v 1/my service.errand.h"
  auto get(errand::Ref<Service> service) { return service.getRequest(); }
]])
write_project([[
  errand_add_idl(base "api/common types/base.capnp" SRC_PREFIX "api/common types/" IMPORT_DIRS "third party")
  errand_add_idl(service "api/v 1/my service.capnp" SRC_PREFIX api DEPENDS base)
  errand_add_idl(clock api/clock.capnp shared/time/stamp.capnp IMPORT_DIRS shared)
  add_library(user OBJECT user.cpp)
  target_link_libraries(user PRIVATE clock service)]])
cmake(passes "" ${configure})
cmake(passes "user.cpp" --build "${build}")
cmake(passes "" --build "${build}")
if(output MATCHES "Compiling schema")
  message(FATAL_ERROR "a schema was compiled again for no reason: ${output}")
endif()

file(WRITE "${limits}" "@0xb3d1f0a6c2e47a20; const patience :Text = \"4s\";")
cmake(passes "Compiling schema v 1/my service.capnp" --build "${build}" --target service)
file(READ "${build}/service.errand/v 1/my service.errand.h" header)
if(NOT header MATCHES "4000000000")
  message(FATAL_ERROR "the header missed a change to an indirect import:\n${header}")
endif()

file(TOUCH "${source}/capnpc-errand")
cmake(passes "Compiling schema base.capnp" --build "${build}" --target base)

file(WRITE "${limits}" "@0xb3d1f0a6c2e47a20; const patience :Text = \"a while\";")
foreach(attempt first again)
  cmake(fails "base.capnp: Base.get: .Errand.timeout" --build "${build}" --target base)
endforeach()

file(WRITE "${source}/api/common types/base.capnp" [[@0xb3d1f0a6c2e47a21; using Up = import "../up.capnp";]])
cmake(fails "give a SRC_PREFIX that holds both" --build "${build}" --target base)
