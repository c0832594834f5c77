# A program of its own, because it replaces operator new and one function of FAISS.
add_executable(memory_tests heap.cc growth_test.cc limits_test.cc out_of_memory_test.cc)
target_link_libraries(memory_tests PRIVATE faiss_aps_test_support GTest::gtest_main)
gtest_discover_tests(memory_tests DISCOVERY_MODE PRE_TEST
  PROPERTIES ENVIRONMENT OMP_NUM_THREADS=1 TIMEOUT 600)
