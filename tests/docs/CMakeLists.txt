# Compiles the code in the manual, as blocks.awk describes, and checks the API reference against the headers.
add_test(NAME docs_api_reference COMMAND ${PROJECT_SOURCE_DIR}/tools/scripts/api_reference --check)

# What the sanitizers' builds would compile is the same.
if(ERRAND_SANITIZE)
  return()
endif()

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md
     ${PROJECT_SOURCE_DIR}/services/examples/*/README.md)
list(REMOVE_ITEM pages ${PROJECT_SOURCE_DIR}/docs/api.md) # Its code is the headers' own.

set(out ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(
  OUTPUT ${out}/pages.cpp ${out}/pages.capnp
  COMMAND awk -v cxx=${out}/pages.cpp -v schema=${out}/pages.capnp -f ${CMAKE_CURRENT_SOURCE_DIR}/blocks.awk ${pages}
  DEPENDS blocks.awk ${pages}
  COMMENT "Taking the code out of the manual"
  VERBATIM)
configure_file(cast.capnp cast.capnp COPYONLY)
errand_add_idl(errand_docs_idl ${out}/cast.capnp ${out}/pages.capnp SRC_PREFIX ${out})

add_library(errand_docs OBJECT ${out}/pages.cpp)
target_include_directories(errand_docs PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(errand_docs PRIVATE errand_docs_idl errand_probe_idl errand_test_support Errand::asio
  Errand::libevent Errand::libuv)
target_compile_options(errand_docs_idl PRIVATE -O0)
# A fragment leaves much unused, and its `main` is an ordinary function here.
target_compile_options(errand_docs PRIVATE -O0 -Wno-unused -Wno-unused-parameter -Wno-return-type)
