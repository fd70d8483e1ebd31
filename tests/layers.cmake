# Checks that each layer includes only what the architecture allows.
# Usage: cmake -DROOT=CHECKOUT -P layers.cmake
cmake_minimum_required(VERSION 3.22)

set(serialisation "^(capnp|kj)/|\\.(capnp|errand)\\.h$")
set(concrete_transport "^errand/transport/(tcp|shm|rdma|verbs|mlx5|sim)/")
set(sockets "^(sys/(socket|un)\\.h|netdb\\.h|ifaddrs\\.h|(net|netinet|arpa)/)")
set(verbs "^(infiniband|rdma)/")
set(not_library "^errand/(idl|services|tools|tests)/")

set(violations "")

# Sets `header` to what an #include line names, spelt as it installs even if the line is relative.
function(included_header file line)
  string(REGEX MATCH "([<\"])([^>\"]+)" ignored "${line}")
  set(opener "${CMAKE_MATCH_1}")
  set(name "${CMAKE_MATCH_2}")
  cmake_path(GET file PARENT_PATH folder)
  if(opener STREQUAL "\"" AND (name MATCHES "^\\.\\./" OR EXISTS "${ROOT}/${folder}/${name}"))
    set(name "errand/${folder}/${name}")
  endif()
  cmake_path(NORMAL_PATH name)
  set(header "${name}" PARENT_SCOPE)
endfunction()

# check(FOLDER [HEADERS PATTERN...] [CODE PATTERN] [EXCEPT FILE]): the patterns are what FOLDER must not use.
function(check folder)
  cmake_parse_arguments(PARSE_ARGV 1 forbidden "" "CODE;EXCEPT" HEADERS)
  file(GLOB_RECURSE files RELATIVE "${ROOT}" "${ROOT}/${folder}/*.h" "${ROOT}/${folder}/*.cpp")
  list(REMOVE_ITEM files "${folder}/${forbidden_EXCEPT}")
  foreach(file IN LISTS files)
    file(STRINGS "${ROOT}/${file}" lines REGEX "^[ \t]*#[ \t]*include[ \t]*[<\"]")
    foreach(line IN LISTS lines)
      included_header("${file}" "${line}")
      foreach(pattern IN LISTS forbidden_HEADERS)
        if(header MATCHES "${pattern}")
          string(APPEND violations "  ${file} must not include ${header}\n")
        endif()
      endforeach()
    endforeach()
    if(forbidden_CODE)
      file(READ "${ROOT}/${file}" code)
      if(code MATCHES "${forbidden_CODE}")
        string(APPEND violations "  ${file} must not use ${CMAKE_MATCH_0}\n")
      endif()
    endif()
  endforeach()
  set(violations "${violations}" PARENT_SCOPE)
endfunction()

if(NOT EXISTS "${ROOT}/CMakeLists.txt")
  message(FATAL_ERROR "ROOT is '${ROOT}'; expected the top of a checkout")
endif()

check(transport HEADERS "^errand/(protocols|rpc)/" ${not_library} ${serialisation})
# What the RDMA transports share knows none of them, and the rest builds without libibverbs.
check(transport/rdma HEADERS "^errand/transport/(tcp|shm|verbs|mlx5|sim)/")
foreach(folder base memory local shm tcp)
  check(transport/${folder} HEADERS ${verbs} "^errand/transport/(rdma|verbs|mlx5)/")
endforeach()
check(protocols HEADERS "^errand/rpc/" ${not_library} ${serialisation} ${concrete_transport} ${sockets} ${verbs})
check(rpc HEADERS ${not_library} ${concrete_transport} ${verbs})
check(services/examples HEADERS "(^|/)detail[/.]" "^errand/(tools|tests)/" CODE "::detail|detail::")
# The command uses only the public API, but for one benchmark, which replaces name resolution to get many connections.
check(tools/errand HEADERS "^errand/(rpc|protocols)/.*/" CODE "::detail|detail::|namespace detail")

if(violations)
  message(FATAL_ERROR "Layering is broken:\n${violations}")
endif()
