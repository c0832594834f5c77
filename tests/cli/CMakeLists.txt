add_executable(vector_file_tests vector_file_test.cc ../support.cc)
target_link_libraries(vector_file_tests PRIVATE faiss_aps_data GTest::gmock GTest::gtest_main)
gtest_discover_tests(vector_file_tests DISCOVERY_MODE PRE_TEST)

# The program is run as a user runs it, on files that NumPy, h5py and FAISS wrote.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script ${scripts})
  cmake_path(GET script STEM name)
  add_test(NAME cli.${name} COMMAND ${Python_EXECUTABLE} -B -m pytest -q -p no:cacheprovider ${script})
  set_tests_properties(cli.${name} PROPERTIES
    ENVIRONMENT "FAISS_APS_PROGRAM=$<TARGET_FILE:faiss-aps>;OMP_NUM_THREADS=1" TIMEOUT 600)
endforeach()
