if(NOT FAISS_APS_PYTHON)
  return()
endif()
set(here ${CMAKE_CURRENT_SOURCE_DIR})
# A test that hangs prints the stack of each thread.
set(pytest -m pytest -q -p no:cacheprovider -o faulthandler_timeout=400)
# With one thread, audits come in a fixed order, and so each test repeats exactly.
set(repeatable ENVIRONMENT_MODIFICATION OMP_NUM_THREADS=set:1 TIMEOUT 900)

# The package in the build folder, which shares its FAISS with conda-forge's `faiss` module.
add_test(NAME python COMMAND ${Python_EXECUTABLE} ${pytest} ${here} --ignore=${here}/wheel --ignore=${here}/shards)
set_tests_properties(python PROPERTIES ${repeatable} ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)

# The wheel in dist/, in a clean virtual environment of each of these interpreters.
set(FAISS_APS_WHEEL_PYTHONS "" CACHE STRING "Interpreters to test the wheel from `make wheel` with")
if(NOT FAISS_APS_WHEEL_PYTHONS)
  return()
endif()
set(venvs ${CMAKE_CURRENT_BINARY_DIR}/venvs)
add_test(NAME python_wheel COMMAND bash ${here}/wheel_test.sh ${PROJECT_SOURCE_DIR}/dist ${venvs} ${FAISS_APS_WHEEL_PYTHONS})
set_tests_properties(python_wheel PROPERTIES ${repeatable} FIXTURES_SETUP wheel)
add_test(NAME python_ray COMMAND ${venvs}/0/bin/python ${PROJECT_SOURCE_DIR}/benchmarks/cluster.py ${pytest} ${here}/shards)
set_tests_properties(python_ray PROPERTIES ${repeatable} FIXTURES_REQUIRED wheel SKIP_RETURN_CODE 77)
