enable_language(C)  # FindHDF5 tries the C compiler.
find_package(CLI11 CONFIG REQUIRED)
find_package(HDF5 REQUIRED COMPONENTS C)

# Files, synthetic data and exact answers, which the tests and benchmarks use too.
add_library(faiss_aps_data STATIC
  evaluation/exact_search.cc evaluation/mixture.cc evaluation/truth.cc
  files/file_format.cc files/hdf5_table.cc files/plain_table.cc files/vector_file.cc)
target_link_libraries(faiss_aps_data PUBLIC faiss_aps faiss_aps_internal PRIVATE HDF5::HDF5)

add_executable(faiss-aps
  arguments.cc index_description.cc main.cc
  commands/build.cc commands/eval.cc commands/inspect.cc commands/rewrite.cc commands/search.cc
  commands/setup.cc
  evaluation/evaluation.cc evaluation/index_under_test.cc evaluation/label_map.cc
  evaluation/reference.cc
  files/index_file.cc files/matrix_output.cc files/output.cc files/truth_file.cc
  report/diagnosis.cc report/eval_text.cc report/inspect_text.cc report/progress.cc)
target_compile_definitions(faiss-aps PRIVATE FAISS_APS_VERSION="${PROJECT_VERSION}")
# The time goes in the libraries, and -O3 on parsers and reports only slows the build.
target_compile_options(faiss-aps PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(faiss-aps PRIVATE faiss_aps_data CLI11::CLI11)
add_dependencies(faiss_aps_products faiss-aps)
