find_package(Boost REQUIRED COMPONENTS unit_test_framework)
errand_add_idl(errand_depot_idl depot.capnp)

add_executable(errand_dynamic_test schema_test.cpp calls_test.cpp)
errand_build_as_test(errand_dynamic_test)
target_include_directories(errand_dynamic_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(errand_dynamic_test PRIVATE COMPILED_DIR="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(errand_dynamic_test PRIVATE errand_depot_idl Errand::dynamic Boost::unit_test_framework)
add_test(NAME dynamic COMMAND errand_dynamic_test)
# Freed memory is overwritten, so a call that pointed into a schema that has gone would show it.
set_tests_properties(dynamic PROPERTIES ENVIRONMENT MALLOC_PERTURB_=165)

foreach(schema ${CMAKE_CURRENT_SOURCE_DIR}/depot.capnp ${PROJECT_SOURCE_DIR}/tests/idl/schemas/family.capnp)
  cmake_path(GET schema STEM name)
  cmake_path(GET schema PARENT_PATH folder)
  add_custom_command(
    OUTPUT ${name}.bin
    COMMAND Errand::capnp compile -o- -I${ERRAND_INCLUDE_DIR} -I${folder} --src-prefix=${folder}
            -I$<TARGET_PROPERTY:Errand::capnp,ERRAND_IMPORT_DIRS> ${schema} > ${name}.bin
    DEPENDS ${schema} ${PROJECT_SOURCE_DIR}/idl/errand.capnp
    VERBATIM)
  target_sources(errand_dynamic_test PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.bin)
endforeach()
