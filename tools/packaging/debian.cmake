# `cpack` makes one Debian package of all that is installed.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME errand)
set(CPACK_PACKAGE_CONTACT "The Errand project" CACHE STRING "The maintainer that the .deb names")
set(CPACK_PACKAGE_DESCRIPTION
    "Services are defined in Cap'n Proto's schema language, and called over shared\n"
    "memory, TCP or RDMA. This package has the libraries, the headers, the schema\n"
    "compiler's plugin, and the files for CMake and pkg-config.")
list(JOIN CPACK_PACKAGE_DESCRIPTION "" CPACK_PACKAGE_DESCRIPTION)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/(build|\\.git|\\.cache)/")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ${BUILD_SHARED_LIBS})

# dpkg-shlibdeps finds what the programs need to run. The rest is what building against Errand needs.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(depends pkg-config)
foreach(package capnproto libcapnp-dev)
  list(APPEND depends "${package} (>= ${ERRAND_CAPNP_RPC_VERSION})" "${package} (<< ${ERRAND_CAPNP_RPC_VERSION}.0)")
endforeach()
if(NOT BUILD_SHARED_LIBS)
  list(APPEND depends libc-ares-dev)
  if(ERRAND_RDMA)
    list(APPEND depends libibverbs-dev)
  endif()
  if(ERRAND_TLS)
    list(APPEND depends libssl-dev)
  endif()
endif()
list(JOIN depends ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "cmake (>= 3.22), g++, libevent-dev")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libboost-dev, libuv1-dev")

include(CPack)
