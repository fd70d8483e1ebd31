# The workloads that Errand's speed is measured by (docs/performance.md).
errand_add_idl(errand_work_idl work.capnp)

add_library(errand_workloads OBJECT service.cpp)
target_include_directories(errand_workloads PUBLIC .)
target_link_libraries(errand_workloads PUBLIC errand_work_idl)

add_executable(errand_counted counted.cpp)
target_link_libraries(errand_counted PRIVATE errand_workloads)
