# What several test programs share. Include as <support/...>.
find_package(Boost REQUIRED COMPONENTS unit_test_framework)

add_library(errand_test_support STATIC
  child_process.cpp frames.cpp lossy_network.cpp own_process.cpp pattern.cpp scale.cpp)
target_include_directories(errand_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(errand_test_support PUBLIC BOOST_TEST_DYN_LINK)
if(ERRAND_SANITIZE)
  target_compile_definitions(errand_test_support PUBLIC ERRAND_TEST_SANITIZED)
endif()
target_link_libraries(errand_test_support PUBLIC errand_transport Boost::unit_test_framework -pthread)
