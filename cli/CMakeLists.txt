enable_language(C)  # FindHDF5 tries the C compiler.
find_package(CLI11 CONFIG REQUIRED)
find_package(HDF5 REQUIRED COMPONENTS C)

# Files, synthetic data and exact answers, which the tests and benchmarks use too.
add_library(faiss_aps_data STATIC
  exact_search.cc file_layout.cc hdf5_table.cc mixture.cc plain_table.cc truth.cc vector_file.cc)
target_link_libraries(faiss_aps_data PUBLIC faiss_aps faiss_aps_internal PRIVATE HDF5::HDF5)

add_executable(faiss-aps
  anatomy.cc arguments.cc build.cc catalogue.cc diagnosis.cc eval.cc eval_text.cc exam.cc
  index_file.cc inspect.cc inspect_text.cc main.cc matrix_output.cc output.cc progress.cc recipe.cc
  reference.cc rewrite.cc search.cc subject.cc truth_file.cc)
target_compile_definitions(faiss-aps PRIVATE FAISS_APS_VERSION="${PROJECT_VERSION}")
# The time goes in the libraries, and -O3 on parsers and reports only slows the build.
target_compile_options(faiss-aps PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(faiss-aps PRIVATE faiss_aps_data CLI11::CLI11)
add_dependencies(faiss_aps_products faiss-aps)
