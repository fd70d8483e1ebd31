# A user's project. It fetches Errand from REPOSITORY if that is given, and otherwise finds it installed.
cmake_minimum_required(VERSION 3.22)
project(Counter VERSION 1.0 LANGUAGES CXX)
enable_testing()

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(Errand GIT_REPOSITORY "${REPOSITORY}" GIT_TAG main)
  FetchContent_MakeAvailable(Errand)
else()
  find_package(Errand 0.2 REQUIRED)
endif()

errand_add_idl(counter_idl counter.capnp)

add_executable(call call.cpp)
target_link_libraries(call PRIVATE counter_idl Errand::libevent)
errand_check_awaits(call)

add_executable(simulate simulate.cpp)
target_link_libraries(simulate PRIVATE counter_idl Errand::sim)
# Settings that Errand's own build does not have.
set_target_properties(simulate PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_options(simulate PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)

errand_add_idl(shelf_idl shelf.capnp)
add_executable(indexes indexes.cpp)
target_link_libraries(indexes PRIVATE shelf_idl)
target_compile_options(indexes PRIVATE -O2 -DNDEBUG)

add_library(plugin MODULE plugin.cpp)
target_link_libraries(plugin PRIVATE counter_idl)
add_executable(load load.cpp)
target_link_libraries(load PRIVATE ${CMAKE_DL_LIBS} -pthread)
