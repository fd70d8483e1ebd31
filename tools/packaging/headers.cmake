# Says which headers are public, and which others they need. INCLUDE_DIR is the folder that holds errand/.
cmake_policy(VERSION 3.22)

# errand_public_headers(VARIABLE INCLUDE_DIR): those at the top of rpc/ and protocols/, the simulator's, and those
# generated from the built-in schemas.
function(errand_public_headers variable include_dir)
  set(patterns *.h protocols/*.h rpc/*.h transport/sim/simulation.h)
  list(TRANSFORM patterns PREPEND "${include_dir}/errand/")
  file(GLOB headers RELATIVE "${include_dir}" ${patterns})
  set(${variable} ${headers} PARENT_SCOPE)
endfunction()

# errand_install_headers(INCLUDE_DIR DESTINATION) runs at install time, when every generated header exists.
function(errand_install_headers include_dir destination)
  cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}/")
  errand_public_headers(pending "${include_dir}")
  file(GLOB files RELATIVE "${include_dir}" "${include_dir}/errand/*.capnp")
  while(pending)
    list(POP_FRONT pending header)
    if(header IN_LIST files)
      continue()
    endif()
    list(APPEND files ${header})
    cmake_path(GET header PARENT_PATH folder)
    file(STRINGS "${include_dir}/${header}" includes REGEX "^#include (<errand/|\")")
    list(TRANSFORM includes REPLACE "^#include <([^>]+)>.*" "\\1")
    list(TRANSFORM includes REPLACE "^#include \"([^\"]+)\".*" "${folder}/\\1")
    list(APPEND pending ${includes})
  endwhile()

  foreach(file IN LISTS files)
    cmake_path(GET file PARENT_PATH folder)
    file(INSTALL "${include_dir}/${file}" DESTINATION "${destination}/${folder}")
  endforeach()
  set(CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_MANIFEST_FILES}" PARENT_SCOPE)
endfunction()
