find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# The time goes in the library, and -O3 on tests only slows the build.
add_compile_options($<$<CONFIG:Release>:-O1>)

add_library(faiss_aps_test_support STATIC support.cc)
target_link_libraries(faiss_aps_test_support PUBLIC faiss_aps_data GTest::gmock)

file(GLOB test_sources CONFIGURE_DEPENDS *_test.cc)
add_executable(faiss_aps_tests ${test_sources})
target_link_libraries(faiss_aps_tests PRIVATE faiss_aps_test_support GTest::gtest_main)
# With one thread, audits come in a fixed order, and so each test repeats exactly.
gtest_discover_tests(faiss_aps_tests DISCOVERY_MODE PRE_TEST
  PROPERTIES ENVIRONMENT OMP_NUM_THREADS=1 TIMEOUT 600)
add_test(NAME many_threads COMMAND faiss_aps_tests
  --gtest_filter=Mutation.Random*:Storage.*:Fork.*:Concurrency.ASelector*:*Thread*:*Exception*:*Families*APS*:*MidAction*)
set_tests_properties(many_threads PROPERTIES
  ENVIRONMENT "OMP_NUM_THREADS=4;OMP_WAIT_POLICY=passive" TIMEOUT 600)

add_test(NAME install COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh
  ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/examples ${CMAKE_CXX_COMPILER})

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder ${folders})
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
