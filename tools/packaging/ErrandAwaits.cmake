# Defines errand_check_awaits. It needs the script errand-check-awaits beside it.

# errand_check_awaits(TARGET...): compiling them fails where g++ 12 would destroy a temporary twice.
function(errand_check_awaits)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU" OR CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
    return()
  endif()
  foreach(target IN LISTS ARGN)
    get_property(launcher TARGET ${target} PROPERTY CXX_COMPILER_LAUNCHER)
    set_property(TARGET ${target} PROPERTY CXX_COMPILER_LAUNCHER
                 "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/errand-check-awaits" ${launcher})
  endforeach()
endfunction()
