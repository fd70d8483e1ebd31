# The RDMA transports (docs/rdma.md). Their own tests join the conformance program, as the suites only_rdma for
# any device, only_rc for reliable-connected queue pairs, and only_nic and only_nic_roce for the NIC model.
target_sources(errand_conformance PRIVATE
  devices_test.cpp faults_test.cpp golden_test.cpp keys_test.cpp link_rig.cpp link_test.cpp memory_test.cpp)
add_dependencies(errand_conformance nic_model)

# The model has a thread of its own, so only the guest shows that the transport starts none.
set(on_model WRAPPER ${PROJECT_SOURCE_DIR}/tests/nic/run LABELS nic ARGS --run_test=!guest/no_thread_*)
errand_add_conformance(verbs_ib ALIKE ${on_model} SUITES only_rdma only_rc only_nic ENV ERRAND_TRANSPORTS=verbs,tcp)
errand_add_conformance(verbs_roce ${on_model} SUITES only_rdma only_rc only_nic only_nic_roce
  ENV ERRAND_TRANSPORTS=verbs,tcp NIC_MODEL_LINK=roce NIC_MODEL_SRQ_REORDER=8)
errand_add_full_size(verbs WRAPPER ${PROJECT_SOURCE_DIR}/tests/nic/run LABELS nic ENV ERRAND_TRANSPORTS=verbs,tcp)
errand_add_conformance(verbs_no_device SUITES only_no_device ARGS --run_test=only_no_device
  ENV ERRAND_TRANSPORTS=verbs,tcp ERRAND_DEVICES=absent0)

if(ERRAND_BUILD_TOOLS)
  errand_add_nic_test(kv_verbs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/kv $<TARGET_FILE_DIR:errand_conformance> verbs)
endif()

errand_add_conformance(verbs_guest LABELS guest SUITES only_rdma only_rc
  WRAPPER ${PROJECT_SOURCE_DIR}/tools/guest/run ${CMAKE_CURRENT_SOURCE_DIR}/in_guest
  ENV ERRAND_TRANSPORTS=verbs,tcp ERRAND_TEST_TIME_SCALE=3 ERRAND_TEST_MAX_BYTES=2097152 ERRAND_TEST_MAX_COUNT=100
      ERRAND_TEST_KV=$<$<BOOL:${ERRAND_BUILD_TOOLS}>:yes>)
set_tests_properties(conformance_verbs_guest PROPERTIES PROCESSORS 2)
