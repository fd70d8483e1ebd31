# GPU memory (docs/bulk.md). Its tests join the conformance program, on a model of the CUDA driver.
add_library(cuda_model SHARED api.cpp gpu.cpp)
target_include_directories(cuda_model PRIVATE ${ERRAND_INCLUDE_DIR})
target_compile_features(cuda_model PRIVATE cxx_std_20)
target_link_libraries(cuda_model PRIVATE -pthread)
errand_build_as_test(cuda_model)
set_target_properties(cuda_model PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

target_sources(errand_conformance PRIVATE faults_test.cpp gpu_rig.cpp gpu_test.cpp)
target_compile_definitions(errand_conformance PRIVATE ERRAND_CUDA_MODEL="$<TARGET_FILE:cuda_model>")
add_dependencies(errand_conformance cuda_model)

# The same tests and a benchmark, on whichever driver the system has.
set(rig main.cpp prober.cpp rig.cpp worker_rig.cpp)
list(TRANSFORM rig PREPEND ../conformance/)
add_executable(errand_gpu EXCLUDE_FROM_ALL ${rig} gpu_bench.cpp gpu_rig.cpp gpu_test.cpp)
target_link_libraries(errand_gpu PRIVATE errand_probe_idl errand_test_support)
errand_build_as_test(errand_gpu)
if(NOT ERRAND_SANITIZE)
  add_test(NAME gpu_packed COMMAND sh -c "\"$0\" \"$1\" packed && LD_LIBRARY_PATH=$PWD packed/run"
    ${CMAKE_CURRENT_SOURCE_DIR}/pack ${PROJECT_BINARY_DIR})
  set_tests_properties(gpu_packed PROPERTIES LABELS full RUN_SERIAL ON)
endif()

add_library(cuda_declarations OBJECT declarations.cpp)
target_include_directories(cuda_declarations PRIVATE ${ERRAND_INCLUDE_DIR})
target_compile_features(cuda_declarations PRIVATE cxx_std_20)
find_path(ERRAND_CUDA_INCLUDE_DIR cuda.h PATHS /usr/local/cuda/include)
if(ERRAND_CUDA_INCLUDE_DIR)
  target_include_directories(cuda_declarations SYSTEM PRIVATE ${ERRAND_CUDA_INCLUDE_DIR})
endif()
