# What Errand's speed is compared with. A project of its own, built by `tools/dev bench`.
cmake_minimum_required(VERSION 3.22)
project(ErrandPeers LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache REQUIRED)
add_compile_options(-O2 -DNDEBUG -Wall -Wextra -Werror)
include_directories(SYSTEM ${PROJECT_BINARY_DIR})
find_package(PkgConfig REQUIRED)

pkg_check_modules(OPENSSL REQUIRED IMPORTED_TARGET openssl)
add_executable(peer_floor floor.cpp)
target_link_libraries(peer_floor PRIVATE PkgConfig::OPENSSL)

pkg_check_modules(CAPNP REQUIRED IMPORTED_TARGET capnp-rpc)
add_custom_command(
  OUTPUT echo.capnp.h echo.capnp.c++
  COMMAND capnp compile -oc++:. --src-prefix=${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/echo.capnp
  DEPENDS echo.capnp
  VERBATIM)
add_executable(peer_capnp capnp_rpc.cpp echo.capnp.c++)
target_link_libraries(peer_capnp PRIVATE PkgConfig::CAPNP)

# gRPC is large, and is installed only when it is to be measured or linted.
pkg_check_modules(GRPC IMPORTED_TARGET grpc++ protobuf)
find_program(GRPC_PLUGIN grpc_cpp_plugin)
if(GRPC_FOUND AND GRPC_PLUGIN)
  add_custom_command(
    OUTPUT echo.pb.h echo.pb.cc echo.grpc.pb.h echo.grpc.pb.cc
    COMMAND protoc -I${PROJECT_SOURCE_DIR} --cpp_out=. --grpc_out=. --plugin=protoc-gen-grpc=${GRPC_PLUGIN} echo.proto
    DEPENDS echo.proto
    VERBATIM)
  add_executable(peer_grpc grpc_rpc.cpp echo.pb.cc echo.grpc.pb.cc)
  target_link_libraries(peer_grpc PRIVATE PkgConfig::GRPC PkgConfig::OPENSSL)
endif()
