find_package(CLI11 CONFIG REQUIRED)

# Files, synthetic data and exact answers, which the tests and benchmarks use too.
add_library(faiss_aps_data STATIC file_layout.cc mixture.cc truth.cc vector_file.cc)
target_link_libraries(faiss_aps_data PUBLIC faiss_aps faiss_aps_internal)

add_executable(faiss-aps eval.cc eval_text.cc main.cc progress.cc)
target_compile_definitions(faiss-aps PRIVATE FAISS_APS_VERSION="${PROJECT_VERSION}")
target_link_libraries(faiss-aps PRIVATE faiss_aps_data CLI11::CLI11)
add_dependencies(faiss_aps_products faiss-aps)
