# Defines the targets of the loop drivers. They are headers only, so which of them exist depends on the machine that
# uses Errand, not on the one that built it. Both Errand's build and its installed package read this file.

function(errand_define_driver name)
  get_target_property(installed Errand::rpc IMPORTED)
  if(installed)
    set(target Errand::${name})
    add_library(${target} INTERFACE IMPORTED)
  else()
    set(target errand_${name})
    add_library(${target} INTERFACE)
    add_library(Errand::${name} ALIAS ${target})
  endif()
  target_link_libraries(${target} INTERFACE Errand::rpc ${ARGN})
endfunction()

function(errand_find_driver name module)
  string(TOUPPER ERRAND_${name} prefix)
  pkg_check_modules(${prefix} QUIET IMPORTED_TARGET GLOBAL ${module})
  if(${prefix}_FOUND)
    errand_define_driver(${name} PkgConfig::${prefix})
  endif()
endfunction()

errand_find_driver(libevent libevent_core)
errand_find_driver(libuv libuv)
# To look for Boost here would choose it for the whole project.
errand_define_driver(asio $<TARGET_NAME_IF_EXISTS:Boost::headers>)
