# The mlx5 transports (docs/mlx5.md). Their own tests join the conformance program, and need the NIC model.
target_sources(errand_conformance PRIVATE
  dc_test.cpp direct_test.cpp golden_test.cpp offloads_test.cpp queues_test.cpp star.cpp
  tag_offload_test.cpp tag_pairs_test.cpp dc_tags_test.cpp devx_test.cpp)
target_link_libraries(errand_conformance PRIVATE ibverbs mlx5)

set(on_model WRAPPER ${PROJECT_SOURCE_DIR}/tests/nic/run LABELS nic)
set(rc ERRAND_TRANSPORTS=mlx5-rc,tcp NIC_MODEL_DOORBELL=register)
set(dc ERRAND_TRANSPORTS=mlx5-dc,tcp NIC_MODEL_DOORBELL=register)
# The model has a thread of its own.
set(not_on_model --run_test=!guest/no_thread_* ${fewer_if_sanitized})

errand_add_conformance(mlx5_rc ALIKE ${on_model} ENV ${rc}
  SUITES only_rdma only_rc only_nic only_mlx5 only_mlx5_queues only_mlx5_choice ARGS ${not_on_model})
# On DC a failed queue pair is reset without failing a peer, and every post asks for a completion.
errand_add_conformance(mlx5_dc ${on_model} ENV ${dc}
  SUITES only_rdma only_nic only_mlx5 only_mlx5_dc
  ARGS ${not_on_model}
       --run_test=!only_nic/faults/a_queue_pair_error_* --run_test=!only_nic/link_faults/small_sends_*)
errand_add_full_size(mlx5_rc ${on_model} ENV ${rc})
errand_add_full_size(mlx5_dc ${on_model} ENV ${dc})

errand_add_conformance(mlx5_tag_offload ${on_model} ENV ${rc} SUITES only_tag_offload ARGS --run_test=only_tag_offload)
errand_add_conformance(full_mlx5_tag_offload ${on_model} LABELS full ENV ${rc} ERRAND_TEST_FULL=1
  SUITES only_tag_offload ARGS --run_test=only_tag_offload)
# The suites that know nothing of the offloads, and proof that the device did their work.
errand_add_conformance(mlx5_all_offloads ${on_model}
  ENV ${rc} ERRAND_TAG_OFFLOAD=on ERRAND_TEST_NIC_WORK=tag_matches,rendezvous_reads,masked_atomics,device_memory_sends
  ARGS --run_test=active_messages,closing,datatypes,remote_memory,tags,workers)

# What needs DEVX (docs/mlx5-devx.md). Its own tests set their options themselves.
set(devx ERRAND_MLX5_DEVX=on)
set(strides ${devx} ERRAND_MLX5_MULTI_PACKET=on ERRAND_MLX5_RECEIVE_QUEUE=true-cyclic)
set(dc_args --run_test=!only_nic/faults/a_queue_pair_error_* --run_test=!only_nic/link_faults/small_sends_*)
set(rc_tag_suites only_tag_offload)
set(dc_tag_suites only_tag_offload only_dc_tags)
set(dc_tag_args --run_test=!only_tag_offload/golden) # Those packets are RC's.
foreach(kind rc dc)
  list(JOIN ${kind}_tag_suites "," tag_suites)
  set(tags SUITES ${${kind}_tag_suites} ARGS --run_test=${tag_suites} ${${kind}_tag_args})
  errand_add_conformance(mlx5_${kind}_devx ${on_model} ENV ${${kind}} SUITES only_devx ARGS --run_test=only_devx)
  errand_add_conformance(mlx5_${kind}_devx_roce ALIKE ${on_model} ENV ${${kind}} NIC_MODEL_LINK=roce
    SUITES only_devx ARGS --run_test=only_devx)
  errand_add_conformance(mlx5_${kind}_strided_tags ALIKE ${on_model}
    ENV ${${kind}} ${strides} NIC_MODEL_FILLER_EVERY=7 ERRAND_TEST_NIC_WORK=strides,fillers,cyclic_receives,rendezvous_fins ${tags})

  # The seeded matching test at length, with whole buffers and with strides.
  errand_add_conformance(full_mlx5_${kind}_devx_tags ${on_model} LABELS full
    ENV ${${kind}} ${devx} ERRAND_TEST_FULL=1 ERRAND_TEST_NIC_WORK=devx_queues,rendezvous_fins ${tags})
  errand_add_conformance(full_mlx5_${kind}_strided_tags_roce ${on_model} LABELS full
    ENV ${${kind}} ${devx} ERRAND_MLX5_MULTI_PACKET=on ERRAND_MLX5_PACKETS_PER_ACK=16 ERRAND_MLX5_RETRY_BACKOFF=2
        NIC_MODEL_LINK=roce ERRAND_TEST_FULL=1 ERRAND_TEST_NIC_WORK=strides,rendezvous_fins ${tags})
  # The whole suite: on DEVX queues that are truly cyclic and tuned, and then with tags and strides.
  errand_add_conformance(full_mlx5_${kind}_devx_queues ${on_model} LABELS full
    ENV ${${kind}} ${devx} ERRAND_MLX5_RECEIVE_QUEUE=true-cyclic ERRAND_MLX5_PACKETS_PER_ACK=16
        ERRAND_MLX5_RETRY_BACKOFF=2 ERRAND_TEST_NIC_WORK=devx_queues,cyclic_receives
    SUITES only_rdma only_nic ARGS ${not_on_model} ${${kind}_args})
  errand_add_conformance(full_mlx5_${kind}_strided ${on_model} LABELS full
    ENV ${${kind}} ${strides} ERRAND_TAG_OFFLOAD=on ERRAND_TEST_NIC_WORK=strides,tag_matches,rendezvous_reads
    ARGS ${not_on_model})
endforeach()

if(ERRAND_BUILD_TOOLS)
  foreach(kind rc dc)
    errand_add_nic_test(kv_mlx5_${kind} SETTINGS DOORBELL=register
      COMMAND ${PROJECT_SOURCE_DIR}/tests/rdma/kv $<TARGET_FILE_DIR:errand_conformance> mlx5-${kind})
  endforeach()
endif()

# Valgrind cannot run a sanitized program, and the count holds only for an optimised one.
if(NOT ERRAND_SANITIZE)
  add_executable(mlx5_instructions instructions.cpp)
  target_compile_options(mlx5_instructions PRIVATE -O2)
  target_link_libraries(mlx5_instructions PRIVATE errand_transport ibverbs mlx5)
  errand_add_nic_test(mlx5_instructions
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/instructions $<TARGET_FILE:mlx5_instructions>)
endif()
