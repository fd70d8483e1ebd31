if(ERRAND_TLS)
  pkg_check_modules(ERRAND_OPENSSL IMPORTED_TARGET GLOBAL openssl>=3.0)
  if(NOT ERRAND_OPENSSL_FOUND)
    message(FATAL_ERROR "TLS needs OpenSSL 3: install libssl-dev, or configure with -DERRAND_TLS=OFF")
  endif()
  target_sources(errand_transport PRIVATE context.cpp credentials.cpp peer.cpp tls_stream.cpp)
  target_link_libraries(errand_transport PRIVATE PkgConfig::ERRAND_OPENSSL)
else()
  target_sources(errand_transport PRIVATE absent.cpp)
endif()

# Apart from the batches, so that a test can link absent.cpp in their place.
set_source_files_properties(context.cpp credentials.cpp peer.cpp tls_stream.cpp
  TARGET_DIRECTORY errand_transport PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
