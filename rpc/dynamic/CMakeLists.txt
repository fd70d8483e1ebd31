add_library(errand_dynamic
  actor.cpp
  calls.cpp
  fields.cpp
  interface.cpp
  method_table.cpp
  pack_schema.cpp
  reflect.cpp
  schema.cpp
  schema_check.cpp)
add_library(Errand::dynamic ALIAS errand_dynamic)
target_link_libraries(errand_dynamic PUBLIC errand_rpc errand_schema)
set_target_properties(errand_dynamic PROPERTIES UNITY_BUILD ${ERRAND_UNITY} UNITY_BUILD_BATCH_SIZE 64)
