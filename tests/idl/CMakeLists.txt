find_package(Boost REQUIRED COMPONENTS unit_test_framework)

# GNU extensions are a user's default, and make macros of `linux` and `unix`.
set(CMAKE_CXX_EXTENSIONS ON)
errand_add_idl(idl_test_shapes schemas/shapes/tag.capnp schemas/shapes/deep/solid.capnp SRC_PREFIX schemas)
errand_add_idl(idl_test_schemas schemas/family.capnp schemas/generic.capnp schemas/names.capnp schemas/plain.capnp
               SRC_PREFIX schemas DEPENDS idl_test_shapes)
errand_add_idl(idl_test_old schemas/old/ledger.capnp SRC_PREFIX schemas/old)
errand_add_idl(idl_test_new schemas/new/ledger.capnp SRC_PREFIX schemas/new)

add_executable(idl_old_peer old_peer.cpp)
target_link_libraries(idl_old_peer PRIVATE idl_test_old)

add_executable(idl_test calls_test.cpp language_test.cpp)
errand_build_as_test(idl_test)
target_link_libraries(idl_test PRIVATE idl_test_schemas idl_test_new Boost::unit_test_framework)
target_compile_definitions(idl_test PRIVATE OLD_PEER="$<TARGET_FILE:idl_old_peer>")
add_dependencies(idl_test idl_old_peer)
add_test(NAME idl COMMAND idl_test)

errand_add_idl(idl_test_decider schemas/decider.capnp SRC_PREFIX schemas)
foreach(level O0 O1 O2)
  add_executable(task_frames_${level} task_frames_test.cpp)
  target_compile_options(task_frames_${level} PRIVATE -${level} -Wno-psabi)
  target_link_libraries(task_frames_${level} PRIVATE idl_test_decider Boost::unit_test_framework)
  add_test(NAME task_frames_${level} COMMAND task_frames_${level})
  set_tests_properties(task_frames_${level} PROPERTIES TIMEOUT 60)
endforeach()

set(plugin -DPLUGIN=$<TARGET_FILE:capnpc-errand> -DINCLUDE_DIR=${ERRAND_INCLUDE_DIR})
add_test(NAME idl_errors
         COMMAND ${CMAKE_COMMAND} ${plugin} -DCAPNP=$<TARGET_FILE:Errand::capnp>
                 -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/errors -P ${CMAKE_CURRENT_SOURCE_DIR}/errors_test.cmake)
add_test(NAME idl_project
         COMMAND ${CMAKE_COMMAND} ${plugin} -DIDL_DIR=${PROJECT_SOURCE_DIR}/idl -DCOMPILER=${CMAKE_CXX_COMPILER}
                 -DGENERATOR=${CMAKE_GENERATOR} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/project
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/project_test.cmake)
set_tests_properties(idl idl_errors idl_project PROPERTIES TIMEOUT 180)
