# Without FAISS_APS_FUZZ the harnesses are not built, but are still in clang-tidy's view.
set(fuzzers factory_string saved_index vector_file)
if(FAISS_APS_SQLITE)
  list(APPEND fuzzers sql_arguments)
endif()
set(FAISS_APS_FUZZ_SECONDS 600 CACHE STRING "How long each fuzzer runs as a test")

add_custom_target(fuzzers)
foreach(name ${fuzzers})
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cc)
  add_dependencies(fuzzers fuzz_${name})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  # Clang's linker looks for what the library needs only inside its sysroot.
  target_link_libraries(fuzz_${name} PRIVATE LAPACK::LAPACK)
  if(name STREQUAL sql_arguments)
    target_link_libraries(fuzz_${name} PRIVATE faiss_aps_sql_arguments)
  else()
    target_link_libraries(fuzz_${name} PRIVATE faiss_aps_data)
  endif()
  if(FAISS_APS_FUZZ)
    # What a run finds stays in its corpus for the next.
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
    add_test(NAME fuzz.${name} COMMAND fuzz_${name} ${name} -dict=${CMAKE_CURRENT_SOURCE_DIR}/words.dict
      -max_total_time=${FAISS_APS_FUZZ_SECONDS} -max_len=512 -len_control=0 -timeout=300 -seed=1 -print_final_stats=1)
    set_tests_properties(fuzz.${name} PROPERTIES
      ENVIRONMENT "OMP_NUM_THREADS=1;UBSAN_OPTIONS=print_stacktrace=1")
  endif()
endforeach()
