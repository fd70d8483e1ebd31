pkg_check_modules(ERRAND_CARES REQUIRED IMPORTED_TARGET libcares)

add_library(errand_transport
  base/address.cpp
  base/block_pool.cpp
  base/error.cpp
  base/fd.cpp
  base/options.cpp
  base/text.cpp
  base/timers.cpp
  local/local_link.cpp
  loop.cpp
  memory/buffer_pool.cpp
  memory/mapping.cpp
  shm/offers.cpp
  shm/session.cpp
  shm/setup.cpp
  shm/shm_link.cpp
  shm/shm_transport.cpp
  system/poller.cpp
  system/resolver.cpp
  system/socket_address.cpp
  system/system_environment.cpp
  tcp/frame_reader.cpp
  tcp/frame_writer.cpp
  tcp/socket_acceptor.cpp
  tcp/socket_dial.cpp
  tcp/socket_stream.cpp
  tcp/stream_link.cpp
  transports.cpp)
add_library(Errand::transport ALIAS errand_transport)
target_compile_features(errand_transport PUBLIC cxx_std_20)
target_include_directories(errand_transport PUBLIC $<BUILD_INTERFACE:${ERRAND_INCLUDE_DIR}>)
target_link_libraries(errand_transport PRIVATE PkgConfig::ERRAND_CARES)
