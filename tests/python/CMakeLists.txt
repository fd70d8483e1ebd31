# The Python package (docs/python.md), as it lies in this build, on the interpreter that it was built for.
errand_add_idl(errand_python_idl service.capnp)
target_compile_options(errand_python_idl PRIVATE -O0)
add_executable(errand_python_peer peer.cpp)
target_link_libraries(errand_python_peer PRIVATE errand_python_idl)
errand_build_as_test(errand_python_peer)

find_package(Python REQUIRED COMPONENTS Interpreter)
set(pytest ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
set(settings ERRAND_BUILD_DIR=${PROJECT_BINARY_DIR} PYTHONPYCACHEPREFIX=${CMAKE_CURRENT_BINARY_DIR}/pycache)
set(in_place ${CMAKE_COMMAND} -E env ${settings} PYTHONPATH=${PROJECT_BINARY_DIR}/python)

add_test(NAME python COMMAND ${in_place} ${pytest})
add_test(NAME python_tcp COMMAND ${in_place} ERRAND_TRANSPORTS=tcp ${pytest} -m transport)
if(ERRAND_RDMA)
  errand_add_nic_test(python_mlx5 COMMAND ${in_place} ERRAND_TRANSPORTS=mlx5-rc ${pytest} -m transport)
endif()

# `tools/dev test --full` sets these variables, to Pythons from conda-forge that have the build backend.
if(DEFINED ENV{ERRAND_NEWEST_PYTHON})
  set(installed ${CMAKE_COMMAND} -E env ${settings} ${CMAKE_CURRENT_SOURCE_DIR}/installed)
  add_test(NAME python_wheel_newest COMMAND ${installed} wheel $ENV{ERRAND_NEWEST_PYTHON})
  add_test(NAME python_git_torch COMMAND ${installed} git $ENV{ERRAND_TORCH_PYTHON} check_torch.py test_bulk.py)
  set_tests_properties(python_wheel_newest python_git_torch PROPERTIES LABELS full PROCESSORS 2)
endif()
