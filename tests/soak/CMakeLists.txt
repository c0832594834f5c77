add_executable(soak soak.cc)
target_link_libraries(soak PRIVATE faiss_aps_test_support GTest::gtest_main)
add_test(NAME soak COMMAND soak)
set_tests_properties(soak PROPERTIES ENVIRONMENT OMP_NUM_THREADS=1)

# What `make races` runs under ThreadSanitizer.
add_executable(races EXCLUDE_FROM_ALL soak.cc ../concurrency_test.cc ../lock_test.cc)
target_link_libraries(races PRIVATE faiss_aps_test_support GTest::gtest_main)
