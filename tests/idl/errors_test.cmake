# Checks that the plugin refuses each misuse of errand.capnp, says where it is, and writes nothing.
# Usage: cmake -DCAPNP=PROGRAM -DPLUGIN=PROGRAM -DINCLUDE_DIR=DIR -DSCRATCH=DIR -P errors_test.cmake
cmake_minimum_required(VERSION 3.22)

set(ENV{PWD} "${SCRATCH}")
set(header "${SCRATCH}/bad.errand.h")

function(compile declarations)
  file(REMOVE "${header}")
  file(WRITE "${SCRATCH}/bad.capnp"
       "@0xb3d1f0a6c2e47a10; using Errand = import \"/errand/errand.capnp\";\n${declarations}\n")
  execute_process(COMMAND "${CAPNP}" compile "-o${PLUGIN}" "-I${INCLUDE_DIR}" bad.capnp
                  WORKING_DIRECTORY "${SCRATCH}" RESULT_VARIABLE status ERROR_VARIABLE errors)
  set(status "${status}" PARENT_SCOPE)
  set(errors "${errors}" PARENT_SCOPE)
endfunction()

function(refuses declarations expected)
  compile("${declarations}")
  if(status EQUAL 0 OR NOT errors MATCHES "${expected}" OR EXISTS "${header}")
    message(SEND_ERROR "${declarations}\nexpected an error like '${expected}', got status ${status}:\n${errors}")
  endif()
endfunction()

function(refuses_method method problem)
  refuses("interface Foo { bar @0 ${method}; }" "bad.capnp: Foo.bar${problem}")
endfunction()

refuses_method([[() $Errand.timeout("soon")]] ": .Errand.timeout: .*250ms.*soon")
refuses_method([[() $Errand.timeout("250")]] ": .Errand.timeout: .*unit")
refuses_method([[() $Errand.timeout("")]] ": .Errand.timeout: ")
refuses_method([[() $Errand.timeout("-1s")]] ": .Errand.timeout: ")
refuses_method([[() $Errand.timeout("99999999999999999999h")]] ": .Errand.timeout: ")
refuses_method([[() $Errand.timeout("0")]] ": .*positive")
refuses_method([[() $Errand.timeout("0ms")]] ": .*positive")
refuses_method([[() $Errand.timeout("1s") $Errand.timeout("1s")]] ": .Errand.timeout is given twice")
refuses_method([[() $Errand.reentrant $Errand.reentrant]] ": .Errand.reentrant is given twice")
refuses_method([[() -> stream $Errand.idempotent]] ": .*never retried")
refuses_method([[() -> stream $Errand.reentrant]] ": .*stream")
refuses_method([[(data :Errand.Bulk = (slot = 1))]] ".data: .*default")
refuses_method([[() -> (data :Errand.Bulk = ())]] ".data: .*default")
refuses_method([[(data :List(List(Errand.Bulk)) = [ [(slot = 1)] ])]] ".data: .*default")
refuses_method([[Errand.Bulk -> ()]] ": .*type of a field")

refuses([[interface Foo $Errand.reentrant { bar @0 () -> stream; }]] "bad.capnp: Foo.bar: .*stream.*interface")
refuses([[struct S { interface Foo $Errand.timeout("0s") {} }]] "bad.capnp: S.Foo: .*positive")
refuses([[struct S { g :group { data @0 :Errand.Bulk = (slot = 1); } }]] "bad.capnp: S.g.data: .*default")
refuses([[struct S { data @0 :Errand.Bulk; } const c :S = (data = (slot = 1));]] "bad.capnp: c: .*constant")
refuses([[struct S $Errand.reentrant {}]] "bad.capnp:2:.*cannot be applied")
refuses([[interface Foo extends(Bar) {} interface Bar extends(Foo) {}]] "bad.capnp: Foo: .*extends itself")

# These come close, and are sound.
compile([[
  struct S { union { data @0 :Errand.Bulk; text @1 :Text; } }
  interface Foo $Errand.reentrant $Errand.timeout("Forever") {
    bar @0 (s :S = (text = "x"), all :List(Errand.Bulk) = [], data :Errand.Bulk = null)
        $Errand.reentrant $Errand.timeout(" 1.5 S ");
  }]])
if(NOT status EQUAL 0 OR NOT EXISTS "${header}")
  message(SEND_ERROR "a sound schema was refused:\n${errors}")
endif()

execute_process(COMMAND "${PLUGIN}" INPUT_FILE "${SCRATCH}/bad.capnp" RESULT_VARIABLE status ERROR_VARIABLE errors)
if(NOT status EQUAL 1 OR NOT errors MATCHES "not a request from `capnp compile`")
  message(SEND_ERROR "a schema given as a request: got status ${status}:\n${errors}")
endif()
