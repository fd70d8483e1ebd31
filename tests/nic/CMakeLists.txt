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
  suite/traffic_test.cpp suite/devx_test.cpp)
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

# Each case runs with queues that UCX makes through verbs, and through DEVX.
function(errand_add_ucx_tests transport suffix)
  set(name nic_ucx_${transport}${suffix})
  set(program ${pair} ucx_perftest -x ${transport} -d mlx5_0:1 -f -w 10)
  # On some AMD CPUs UCX asks for relaxed ordering, and then aims its atomics at an indirect key that it never made.
  set(with_devx env UCX_MODULES=ib UCX_IB_MLX5_DEVX=y UCX_IB_PCI_RELAXED_ORDERING=off)
  if(suffix)
    list(APPEND with_devx SERVER_MUST_COUNT=devx_queues)
    set(perftest ${with_devx})
    if(transport STREQUAL rc_mlx5)
      set(cyclic SERVER_MUST_COUNT=cyclic_receives)
    endif()
    set(plain_doorbells UCX_IB_MMIO_MODE=db)
  else()
    set(perftest env UCX_MODULES=ib UCX_IB_MLX5_DEVX=n)
    list(APPEND with_devx UCX_IB_MLX5_DEVX_OBJECTS=)
  endif()
  # Enough messages to wrap the 16-bit counters. Through DEVX, RC has a true cyclic queue and DC a list.
  errand_add_nic_test(${name}_am SETTINGS DOORBELL=register SRQ_REORDER=4
    COMMAND ${perftest} ${cyclic} ${program} -t am_bw -s 100 -n 70000)
  # Through DEVX, UCX does not ask whether the register takes copies.
  errand_add_nic_test(${name}_am_roce SETTINGS LINK=roce DOORBELL=register REGISTERS=none
    COMMAND ${perftest} ${plain_doorbells} ${program} -t am_lat -D bcopy -s 2000 -n 200)
  errand_add_nic_test(${name}_put COMMAND ${perftest} ${program} -t put_lat -s 8 -n 200)
  errand_add_nic_test(${name}_get COMMAND ${perftest} ${program} -t get -D zcopy -s 300000 -n 200)
  errand_add_nic_test(${name}_fadd SETTINGS DOORBELL=register REGISTERS=shared
    COMMAND ${perftest} ${program} -t fadd -s 8 -n 200)

  # UCX learns of masked atomics through DEVX. add_lat waits for each sum to appear in memory.
  foreach(bytes 4 8)
    foreach(operation add_lat fadd swap cswap)
      errand_add_nic_test(${name}_atomic_${operation}_${bytes} SETTINGS DOORBELL=register
        COMMAND ${with_devx} ${program} -n 100 -t ${operation} -s ${bytes})
    endforeach()
  endforeach()
  errand_add_nic_test(${name}_atomic_roce SETTINGS LINK=roce ATOMIC_REPLY=big
    COMMAND ${with_devx} ${program} -n 100 -t swap -s 8)
endfunction()

foreach(transport rc_mlx5 dc_mlx5)
  errand_add_ucx_tests(${transport} "")
  errand_add_ucx_tests(${transport} _devx)
endforeach()

set(matching env UCX_MODULES=ib UCX_IB_MLX5_DEVX=y UCX_IB_PCI_RELAXED_ORDERING=off
  UCX_RC_MLX5_TM_ENABLE=y UCX_DC_MLX5_TM_ENABLE=y)
foreach(case "tag_lat;2000;200;tag_matches" "tag_bw;2000;2000;strides"
    "tag_lat;300000;50;rendezvous_reads" "tag_bw;300000;100;strides")
  list(POP_FRONT case test bytes count counter)
  # The backslash leaves out UD, which UCX would add for connecting.
  errand_add_nic_test(nic_ucx_dc_mlx5_${test}_${bytes} SETTINGS DOORBELL=register
    COMMAND ${matching} UCX_TLS=\\dc_mlx5 SERVER_MUST_COUNT=${counter}
      ${pair} ucx_perftest -f -w 10 -t ${test} -s ${bytes} -n ${count})
endforeach()

find_package(PkgConfig REQUIRED)
pkg_check_modules(ERRAND_UCT IMPORTED_TARGET ucx-uct)
if(ERRAND_UCT_FOUND)
  add_executable(nic_uct_tags uct_tags.cpp)
  errand_build_as_test(nic_uct_tags)
  target_link_libraries(nic_uct_tags PRIVATE PkgConfig::ERRAND_UCT)
  list(APPEND matching UCX_RC_MLX5_TM_MP_SRQ_ENABLE=y UCX_DC_MLX5_TM_MP_SRQ_ENABLE=y UCX_IB_RX_QUEUE_LEN=512)
  foreach(transport rc_mlx5 dc_mlx5)
    errand_add_nic_test(nic_uct_tags_${transport} SETTINGS DOORBELL=register
      COMMAND ${matching} $<TARGET_FILE:nic_uct_tags> ${transport})
  endforeach()
  # Senders are then told apart by GID.
  errand_add_nic_test(nic_uct_tags_dc_mlx5_global COMMAND ${matching} UCX_IB_IS_GLOBAL=y $<TARGET_FILE:nic_uct_tags> dc_mlx5)
else()
  message(STATUS "Without libucx-dev, nothing outside checks the NIC model's multi-packet receives")
endif()
