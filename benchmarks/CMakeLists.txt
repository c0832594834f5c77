add_executable(runner runner.cc)
target_link_libraries(runner PRIVATE faiss_aps_data)

find_package(benchmark CONFIG REQUIRED)
add_executable(kernels kernels.cc)
target_link_libraries(kernels PRIVATE faiss_aps_data benchmark::benchmark_main)
