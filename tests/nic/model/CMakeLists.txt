# The model is preloaded into programs with and without sanitizers, so it takes none of the project's flags.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS "")

add_library(nic_model MODULE
  atomic.cpp capabilities.cpp completion_queue.cpp context.cpp context_keys.cpp context_methods.cpp
  context_queues.cpp device.cpp device_memory.cpp key_change.cpp responder_strides.cpp
  domain.cpp doorbell.cpp engine.cpp entry_points.cpp event_queue.cpp fabric.cpp firmware.cpp port.cpp process.cpp
  queue_pair.cpp receive_queue.cpp rendezvous.cpp report.cpp requester.cpp responder.cpp responder_tags.cpp
  send_wqe.cpp settings.cpp tag_list.cpp)
target_compile_options(nic_model PRIVATE
  -O1 -g1 -U_FORTIFY_SOURCE -Wall -Wextra $<$<BOOL:${ERRAND_WERROR}>:-Werror>)
# With a C++ library of its own, the model's allocations stay out of a test's replaced operator new.
target_link_options(nic_model PRIVATE
  -static-libstdc++ LINKER:-z,defs LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(nic_model PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/nic
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
