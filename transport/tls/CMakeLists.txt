if(ERRAND_TLS)
  errand_link_modules(errand_transport PRIVATE ERRAND_OPENSSL openssl>=3.0
    HINT "install libssl-dev, or configure with -DERRAND_TLS=OFF")
  target_sources(errand_transport PRIVATE authentication.cpp context.cpp credentials.cpp peer.cpp tls_stream.cpp)
else()
  target_sources(errand_transport PRIVATE absent.cpp)
endif()

# Apart from the batches, so that a test can link absent.cpp in their place.
set_source_files_properties(authentication.cpp context.cpp credentials.cpp peer.cpp tls_stream.cpp
  TARGET_DIRECTORY errand_transport PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
