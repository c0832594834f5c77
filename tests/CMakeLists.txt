find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

file(GLOB test_sources CONFIGURE_DEPENDS *.cc)
add_executable(faiss_aps_tests ${test_sources} ../cli/eval.cc ../cli/eval_text.cc ../cli/progress.cc)
target_link_libraries(faiss_aps_tests PRIVATE faiss_aps_data GTest::gmock GTest::gtest_main)
gtest_discover_tests(faiss_aps_tests DISCOVERY_MODE PRE_TEST
  PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive TIMEOUT 600)

add_test(NAME install COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh
  ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/examples ${CMAKE_CXX_COMPILER})
