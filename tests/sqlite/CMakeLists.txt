if(NOT FAISS_APS_SQLITE)
  return()
endif()
find_package(Python REQUIRED)

file(GLOB tests CONFIGURE_DEPENDS test_*.py)
foreach(test ${tests})
  cmake_path(GET test STEM topic)
  string(REPLACE test_ sqlite. name ${topic})
  add_test(NAME ${name} COMMAND Python::Interpreter -m pytest -q -p no:cacheprovider ${test})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600
    ENVIRONMENT "FAISS_APS_SQLITE=$<TARGET_FILE:faiss_aps_sqlite>;OMP_NUM_THREADS=1")
endforeach()
