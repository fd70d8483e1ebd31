# The NIC model (docs/nic-model.md), and the tests that vouch for it.
add_subdirectory(model)

# errand_add_nic_test(NAME [SETTINGS NAME=VALUE...] COMMAND COMMAND...) runs a test on the model.
# SETTINGS are NIC_MODEL_ variables without that prefix.
function(errand_add_nic_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SETTINGS;COMMAND")
  list(TRANSFORM arg_SETTINGS PREPEND NIC_MODEL_)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/nic/run ${arg_COMMAND})
  set_tests_properties(${name} PROPERTIES
    LABELS nic ENVIRONMENT "ERRAND_BUILD_DIR=${PROJECT_BINARY_DIR};${arg_SETTINGS}")
endfunction()

find_package(Boost REQUIRED COMPONENTS unit_test_framework)
add_executable(nic_model_test
  suite/rig.cpp # First, since it defines main.
  suite/faults_test.cpp suite/processes_test.cpp suite/rings_test.cpp suite/strictness_test.cpp
  suite/traffic_test.cpp)
target_compile_definitions(nic_model_test PRIVATE BOOST_TEST_DYN_LINK)
errand_build_as_test(nic_model_test)
target_link_libraries(nic_model_test PRIVATE Boost::unit_test_framework ibverbs mlx5)
add_dependencies(nic_model_test nic_model)
foreach(link ib roce)
  errand_add_nic_test(nic_model_${link} SETTINGS LINK=${link} COMMAND $<TARGET_FILE:nic_model_test>)
endforeach()

# Nothing below is built with sanitizers, so running it again under them would show nothing new.
if(ERRAND_SANITIZE)
  return()
endif()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
errand_add_nic_test(nic_run COMMAND ${here}/run_test)
errand_add_nic_test(nic_pyverbs_ib COMMAND ${here}/pyverbs)
errand_add_nic_test(nic_pyverbs_roce SETTINGS LINK=roce DOORBELL=register COMMAND ${here}/pyverbs --gid 3)

add_library(nic_loopback_listener MODULE loopback_listener.cpp)
set(pair ${here}/pair $<TARGET_FILE:nic_loopback_listener>)

errand_add_nic_test(nic_rc_pingpong COMMAND ${pair} ibv_rc_pingpong -c -n 200)
errand_add_nic_test(nic_rc_pingpong_events SETTINGS LINK=roce DOORBELL=register REGISTERS=none
  COMMAND ${pair} ibv_rc_pingpong -c -n 200 -e -g 3 -s 200000)
errand_add_nic_test(nic_srq_pingpong COMMAND ${pair} ibv_srq_pingpong -c)
errand_add_nic_test(nic_srq_pingpong_events SETTINGS LINK=roce DOORBELL=register REGISTERS=shared SRQ_REORDER=8
  COMMAND ${pair} ibv_srq_pingpong -c -e -g 3)
# These two report damaged data and still exit with 0.
set_tests_properties(nic_rc_pingpong nic_rc_pingpong_events nic_srq_pingpong nic_srq_pingpong_events
  PROPERTIES FAIL_REGULAR_EXPRESSION "invalid data")

foreach(transport rc_mlx5 dc_mlx5)
  set(program ${pair} ucx_perftest -x ${transport} -d mlx5_0:1 -f -w 10)
  set(perftest env UCX_MODULES=ib UCX_IB_MLX5_DEVX=n ${program})
  # Enough messages to wrap the 16-bit counters.
  errand_add_nic_test(nic_ucx_${transport}_am SETTINGS DOORBELL=register SRQ_REORDER=4
    COMMAND ${perftest} -t am_bw -s 100 -n 70000)
  errand_add_nic_test(nic_ucx_${transport}_am_roce SETTINGS LINK=roce DOORBELL=register REGISTERS=none
    COMMAND ${perftest} -t am_lat -D bcopy -s 2000 -n 200)
  errand_add_nic_test(nic_ucx_${transport}_put COMMAND ${perftest} -t put_lat -s 8 -n 200)
  errand_add_nic_test(nic_ucx_${transport}_get COMMAND ${perftest} -t get -D zcopy -s 300000 -n 200)
  errand_add_nic_test(nic_ucx_${transport}_fadd SETTINGS DOORBELL=register REGISTERS=shared
    COMMAND ${perftest} -t fadd -s 8 -n 200)

  # UCX learns of masked atomics through DEVX. add_lat waits for each sum to appear in memory.
  # On some AMD CPUs it asks for relaxed ordering, and then aims its atomics at an indirect key that it never made.
  set(perftest env UCX_MODULES=ib UCX_IB_MLX5_DEVX=y UCX_IB_MLX5_DEVX_OBJECTS= UCX_IB_PCI_RELAXED_ORDERING=off
    ${program} -n 100)
  foreach(bytes 4 8)
    foreach(operation add_lat fadd swap cswap)
      errand_add_nic_test(nic_ucx_${transport}_atomic_${operation}_${bytes} SETTINGS DOORBELL=register
        COMMAND ${perftest} -t ${operation} -s ${bytes})
    endforeach()
  endforeach()
  errand_add_nic_test(nic_ucx_${transport}_atomic_roce SETTINGS LINK=roce ATOMIC_REPLY=big
    COMMAND ${perftest} -t swap -s 8)
endforeach()
