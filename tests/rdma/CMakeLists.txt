# The RDMA transports (docs/rdma.md). Their own tests join the conformance program, as the suites only_rdma for
# any device, only_rc for reliable-connected queue pairs, and only_nic and only_nic_roce for the NIC model.
target_sources(errand_conformance PRIVATE
  devices_test.cpp faults_test.cpp golden_test.cpp grants_test.cpp keys_test.cpp link_rig.cpp link_test.cpp
  memory_test.cpp ports_test.cpp rails_test.cpp)
add_dependencies(errand_conformance nic_model)

# The model has a thread of its own, so only the guest shows that the transport starts none.
set(on_model WRAPPER ${PROJECT_SOURCE_DIR}/tests/nic/run LABELS nic ARGS --run_test=!guest/no_thread_* ${fewer_if_sanitized})
errand_add_conformance(verbs_ib ALIKE ${on_model} SUITES only_rdma only_rc only_nic ENV ERRAND_TRANSPORTS=verbs,tcp)
errand_add_conformance(verbs_roce ${on_model} SUITES only_rdma only_rc only_nic only_nic_roce
  ENV ERRAND_TRANSPORTS=verbs,tcp NIC_MODEL_LINK=roce NIC_MODEL_SRQ_REORDER=8)
errand_add_full_size(verbs WRAPPER ${PROJECT_SOURCE_DIR}/tests/nic/run LABELS nic ENV ERRAND_TRANSPORTS=verbs,tcp)
errand_add_conformance(verbs_gpu_out_of_reach WRAPPER ${PROJECT_SOURCE_DIR}/tests/nic/run LABELS nic ARGS --run_test=gpu
  ENV ERRAND_TRANSPORTS=verbs,tcp NIC_MODEL_DMA_BUF=off NIC_MODEL_PEER_MEMORY=off)
errand_add_conformance(verbs_no_device SUITES only_no_device ARGS --run_test=only_no_device
  ENV ERRAND_TRANSPORTS=verbs,tcp ERRAND_DEVICES=absent0)

# Ports and rails, on five cards.
set(nic WRAPPER ${PROJECT_SOURCE_DIR}/tests/nic/run LABELS nic)
set(cards ${nic} SUITES only_cards ARGS --run_test=only_cards ENV NIC_MODEL_LINK=roce,ib,ib,ib,roce)
errand_add_conformance(verbs_cards ${cards} ERRAND_TRANSPORTS=verbs,tcp)
errand_add_conformance(mlx5_rc_cards ALIKE ${cards} ERRAND_TRANSPORTS=mlx5-rc,tcp NIC_MODEL_DOORBELL=register)
errand_add_conformance(mlx5_dc_cards ${cards} ERRAND_TRANSPORTS=mlx5-dc,tcp NIC_MODEL_DOORBELL=register)
errand_add_conformance(neighbours WRAPPER unshare --map-root-user --net ${CMAKE_CURRENT_SOURCE_DIR}/with_veth ${nic}
  SUITES only_neighbours ARGS --run_test=only_neighbours ENV NIC_MODEL_LINK=roce,roce ERRAND_TRANSPORTS=verbs,tcp)

# Cards of other makes. Neither has windows of type 2B.
set(other ${nic} SUITES only_rdma ENV ERRAND_TRANSPORTS=verbs,tcp NIC_MODEL_LINK=roce NIC_MODEL_WINDOWS=off)
set(broadcom ${other} NIC_MODEL_MAX_INLINE_BYTES=96)
set(e810 ${other} NIC_MODEL_MAX_INLINE_BYTES=96 NIC_MODEL_SRQ=off)
foreach(card broadcom e810)
  errand_add_conformance(verbs_${card} ${${card}} ARGS --run_test=calls --run_test=only_rdma/keys,links)
  errand_add_conformance(full_verbs_${card} ${${card}} LABELS full ARGS --run_test=!guest/no_thread_*)
endforeach()

if(ERRAND_BUILD_TOOLS)
  errand_add_nic_test(kv_verbs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/kv $<TARGET_FILE_DIR:errand_conformance> verbs)
  set(check ${CMAKE_CURRENT_SOURCE_DIR}/check $<TARGET_FILE_DIR:errand_conformance>)
  errand_add_nic_test(check_every_transport SETTINGS LINK=roce COMMAND env CHECK_FLAGS=--json ${check} 0
    "shm[^}]*passed" "tcp[^}]*passed" "verbs[^}]*passed[^}]*card" "mlx5-rc[^}]*passed[^}]*card"
    "mlx5-dc[^}]*passed[^}]*card" "DSCP 26")
  errand_add_nic_test(check_pairs_of_ports SETTINGS LINK=ib,ib,roce HOP_MTU_BYTES=1024 TIMEOUT_US=1000
    COMMAND env ERRAND_TRANSPORTS=mlx5-rc,tcp ERRAND_DEVICES=mlx5_0,mlx5_2 SERVER_DEVICES=mlx5_1,mlx5_2 ${check} 0
    "mlx5_0:1 to mlx5_1:1 +passed" "mlx5_2:1 to mlx5_2:1 +passed" "as chosen +passed" "advice: A hop has a smaller MTU")
  errand_add_nic_test(check_unreachable SETTINGS DEAD=on TIMEOUT_US=1000
    COMMAND env ERRAND_TRANSPORTS=verbs,tcp ${check} 1 "verbs .* unreachable" "tcp .* passed")
endif()

set(in_guest SUITES only_rdma only_rc WRAPPER ${PROJECT_SOURCE_DIR}/tools/guest/run ${CMAKE_CURRENT_SOURCE_DIR}/in_guest
  ENV ERRAND_TRANSPORTS=verbs,tcp ERRAND_TEST_TIME_SCALE=3 ERRAND_TEST_MAX_BYTES=2097152 ERRAND_TEST_MAX_COUNT=100
      ERRAND_TEST_KV=$<$<BOOL:${ERRAND_BUILD_TOOLS}>:yes>)
errand_add_conformance(verbs_guest ${in_guest} LABELS guest ARGS ${only_link_suites},files,gpu_faults)
errand_add_conformance(full_verbs_guest ${in_guest} LABELS guest full ENV GUEST_TIMEOUT_S=1800)
set_tests_properties(conformance_verbs_guest conformance_full_verbs_guest PROPERTIES PROCESSORS 2)
