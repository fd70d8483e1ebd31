pkg_check_modules(EVHTTP REQUIRED IMPORTED_TARGET libevent_extra)

add_executable(http_gateway gateway.cpp)
target_link_libraries(http_gateway PRIVATE kv_idl Errand::libevent PkgConfig::EVHTTP)
