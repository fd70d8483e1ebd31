add_library(errand_transport
  assembly/system_environment.cpp
  assembly/transports.cpp
  base/address.cpp
  base/block_pool.cpp
  base/error.cpp
  base/fd.cpp
  base/options.cpp
  base/system_limits.cpp
  base/text.cpp
  base/timers.cpp
  base/units.cpp
  cuda/cuda_memory.cpp
  cuda/device.cpp
  cuda/driver.cpp
  cuda/host_check.cpp
  local/in_process_link.cpp
  local/local_link.cpp
  local/thread_link.cpp
  loop.cpp
  memory/buffer_pool.cpp
  memory/file.cpp
  memory/mapping.cpp
  memory/page_pool.cpp
  memory/sparse_view.cpp
  memory/stable_memory.cpp
  shm/device_exports.cpp
  shm/device_reads.cpp
  shm/file_passing.cpp
  shm/offers.cpp
  shm/peer_memory.cpp
  shm/peer_process.cpp
  shm/session.cpp
  shm/setup.cpp
  shm/shm_link.cpp
  shm/shm_transport.cpp
  system/background.cpp
  system/dns_channel.cpp
  system/poller.cpp
  system/resolver.cpp
  system/socket_address.cpp
  system/waker.cpp
  tcp/frame_reader.cpp
  tcp/frame_writer.cpp
  tcp/socket_acceptor.cpp
  tcp/socket_dial.cpp
  tcp/socket_sorter.cpp
  tcp/socket_stream.cpp
  tcp/stream_link.cpp
  tcp/stream_poller.cpp)
add_library(Errand::transport ALIAS errand_transport)
target_compile_features(errand_transport PUBLIC cxx_std_20)
target_include_directories(errand_transport PUBLIC $<BUILD_INTERFACE:${ERRAND_INCLUDE_DIR}>)
errand_link_modules(errand_transport PRIVATE ERRAND_CARES libcares HINT "install libc-ares-dev")
target_link_libraries(errand_transport PRIVATE -ldl -pthread)

# AddressSanitizer may also come from CMAKE_CXX_FLAGS, or from a parent project's add_compile_options.
get_directory_property(flags COMPILE_OPTIONS)
list(FILTER flags INCLUDE REGEX "^-fsanitize=")
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
set(ERRAND_POISONS_POOLS OFF)
if("${flags} ${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}" MATCHES "-fsanitize=([a-z-]+,)*address")
  set(ERRAND_POISONS_POOLS ON)
endif()
configure_file(base/build_config.h.in ${ERRAND_INCLUDE_DIR}/errand/config/build.h)

if(ERRAND_RDMA)
  errand_link_modules(errand_transport PRIVATE ERRAND_VERBS libibverbs>=1.13 libmlx5
    HINT "install libibverbs-dev from rdma-core 35 or later, or configure with -DERRAND_RDMA=OFF")
  target_sources(errand_transport PRIVATE
    mlx5/atomics.cpp
    mlx5/completion_queue.cpp
    mlx5/dc_initiator.cpp
    mlx5/dc_matching.cpp
    mlx5/dc_path.cpp
    mlx5/dc_sender.cpp
    mlx5/device_memory.cpp
    mlx5/devx_events.cpp
    mlx5/devx_queues.cpp
    mlx5/direct_path.cpp
    mlx5/firmware.cpp
    mlx5/key_queue.cpp
    mlx5/matching_link.cpp
    mlx5/matching_path.cpp
    mlx5/matching_receiver.cpp
    mlx5/matching_sends.cpp
    mlx5/queue_plan.cpp
    mlx5/rc_path.cpp
    mlx5/receive_queue.cpp
    mlx5/state_commands.cpp
    mlx5/tag_commands.cpp
    mlx5/tag_list.cpp
    mlx5/umr.cpp
    mlx5/verbs_queues.cpp
    mlx5/wqe_ring.cpp
    rdma/cards.cpp
    rdma/device.cpp
    rdma/device_context.cpp
    rdma/device_registrations.cpp
    rdma/grants.cpp
    rdma/lingering_queue_pair.cpp
    rdma/memory_domain.cpp
    rdma/neighbours.cpp
    rdma/path_trial.cpp
    rdma/paths.cpp
    rdma/pin_budget.cpp
    rdma/pools.cpp
    rdma/rails.cpp
    rdma/rc_queue_pair.cpp
    rdma/rdma_link.cpp
    rdma/rdma_transport.cpp
    rdma/remote_operations.cpp
    rdma/route.cpp
    rdma/send_queue.cpp
    rdma/window.cpp
    verbs/verbs_path.cpp
    verbs/windows.cpp)
  set_source_files_properties(assembly/system_environment.cpp PROPERTIES COMPILE_DEFINITIONS ERRAND_RDMA)
endif()
add_subdirectory(sim)

add_subdirectory(tls)
