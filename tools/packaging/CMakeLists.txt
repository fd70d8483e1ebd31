# What `cmake --install` installs (docs/installing.md). Every path in it is relative, so the result can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
include(pkg_config.cmake)

set(programs capnpc-errand)
if(ERRAND_BUILD_TOOLS)
  list(APPEND programs errand_command)
endif()

file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
if(BUILD_SHARED_LIBS)
  set_property(TARGET ${ERRAND_LIBRARIES} APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
  set_property(TARGET ${programs} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
endif()
if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
  # For dependencies outside the system's folders.
  set_target_properties(${ERRAND_LIBRARIES} ${programs} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

install(TARGETS ${ERRAND_LIBRARIES} EXPORT Errand INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(TARGETS capnpc-errand EXPORT Errand)
if(ERRAND_BUILD_TOOLS)
  install(TARGETS errand_command)
endif()
install(CODE "
  include([[${CMAKE_CURRENT_SOURCE_DIR}/headers.cmake]])
  errand_install_headers([[${ERRAND_INCLUDE_DIR}]] [[${CMAKE_INSTALL_INCLUDEDIR}]])")

# Generated code demands the very version of Cap'n Proto that generated it.
set_target_properties(PkgConfig::ERRAND_CAPNP_RPC PROPERTIES ERRAND_MODULES capnp-rpc=${ERRAND_CAPNP_RPC_VERSION})

set(find_modules "")
foreach(library IN LISTS ERRAND_LIBRARIES)
  errand_install_pc_for(${library})
  errand_interface_of(links ${library})
  list(FILTER links INCLUDE REGEX "^PkgConfig::")
  foreach(link IN LISTS links)
    get_target_property(modules ${link} ERRAND_MODULES)
    string(REPLACE "PkgConfig::" "" name ${link})
    string(REPLACE ";" " " call "_errand_require_modules(${name} ${modules})")
    list(APPEND find_modules "${call}")
  endforeach()
endforeach()
errand_install_pc(errand "errand-rpc = ${PROJECT_VERSION}, errand-schema = ${PROJECT_VERSION}" "" "")

list(REMOVE_DUPLICATES find_modules)
list(JOIN find_modules "\n" find_modules)
configure_file(ErrandConfig.cmake.in ErrandConfig.cmake @ONLY)
write_basic_package_version_file(ErrandConfigVersion.cmake COMPATIBILITY SameMajorVersion)
file(GLOB idl_scripts "${PROJECT_SOURCE_DIR}/idl/*.cmake")
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/Errand")
install(EXPORT Errand FILE ErrandTargets.cmake NAMESPACE Errand:: DESTINATION "${package_dir}")
foreach(folder "${package_dir}" "${CMAKE_INSTALL_BINDIR}")
  install(PROGRAMS errand-check-awaits DESTINATION "${folder}")
endforeach()
install(FILES ${idl_scripts} ErrandAwaits.cmake ErrandDrivers.cmake "${CMAKE_CURRENT_BINARY_DIR}/ErrandConfig.cmake"
              "${CMAKE_CURRENT_BINARY_DIR}/ErrandConfigVersion.cmake" DESTINATION "${package_dir}")

if(PROJECT_IS_TOP_LEVEL)
  include(debian.cmake)
endif()
