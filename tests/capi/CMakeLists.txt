if(NOT FAISS_APS_C)
  return()
endif()
find_package(Threads REQUIRED)

add_library(c_support STATIC support.c)
target_compile_options(c_support PUBLIC -pedantic-errors)
target_link_libraries(c_support PUBLIC faiss_aps::c m)

foreach(topic calls errors storage threads)
  add_executable(c_${topic}_test ${topic}_test.c)
  target_link_libraries(c_${topic}_test PRIVATE c_support)
  add_test(NAME c.${topic} COMMAND c_${topic}_test)
endforeach()
target_compile_definitions(c_threads_test PRIVATE _POSIX_C_SOURCE=200809L)
target_link_libraries(c_threads_test PRIVATE Threads::Threads OpenMP::OpenMP_CXX)
set_tests_properties(c.threads PROPERTIES ENVIRONMENT "OMP_NUM_THREADS=8;OMP_WAIT_POLICY=passive")

if(FAISS_APS_PRELOAD)
  find_package(Python REQUIRED)
  add_test(NAME c.preload COMMAND Python::Interpreter -m pytest -q -p no:cacheprovider
    ${CMAKE_CURRENT_SOURCE_DIR}/test_preload.py)
  set_tests_properties(c.preload PROPERTIES
    ENVIRONMENT "FAISS_APS_PRELOAD=$<TARGET_FILE:faiss_aps_preload>;OMP_NUM_THREADS=1")
endif()

# test_installed.py builds it with the system's compiler. This puts it in clang-tidy's view.
add_library(cxx_host OBJECT EXCLUDE_FROM_ALL host.cc)
target_link_libraries(cxx_host PRIVATE faiss_aps::c)
