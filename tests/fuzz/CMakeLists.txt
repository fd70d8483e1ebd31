# The libFuzzer targets (docs/reliability.md), in one program. Only the preset fuzz builds it; the others have it
# for the linter.
add_executable(errand_fuzz EXCLUDE_FROM_ALL
  connection.cpp dispatch.cpp frames.cpp fuzz.cpp handshake.cpp parsers.cpp ring.cpp stock.cpp
  ../protocols/mock_peer.cpp ../support/frames.cpp)
set_target_properties(errand_fuzz PROPERTIES UNITY_BUILD ${ERRAND_UNITY} UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(errand_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(errand_fuzz PRIVATE errand_probe_idl Errand::sim)
target_link_options(errand_fuzz PRIVATE -fsanitize=fuzzer)

if(NOT ERRAND_SANITIZE MATCHES fuzzer)
  return()
endif()

# No limit of the targets allows an allocation of this size. With so much code, entropic scheduling takes most of
# the time.
set(run errand_fuzz -malloc_limit_mb=32 -timeout=60 -max_len=1024 -dict=${CMAKE_CURRENT_SOURCE_DIR}/words.txt
  -entropic=0 -verbosity=0 -print_funcs=0 -print_final_stats=1)
foreach(target connection dispatch frames handshake parsers ring stock)
  set(corpus ${CMAKE_CURRENT_BINARY_DIR}/corpus/${target})
  file(MAKE_DIRECTORY ${corpus})
  add_test(NAME fuzz_${target} COMMAND ${run} -seed=1 -runs=3000 -len_control=0)
  add_test(NAME fuzz_long_${target} COMMAND ${run} -max_total_time=600 -len_control=20 ${corpus})
  set_tests_properties(fuzz_${target} fuzz_long_${target} PROPERTIES ENVIRONMENT ERRAND_FUZZ_TARGET=${target})
  set_tests_properties(fuzz_long_${target} PROPERTIES LABELS full)
endforeach()
