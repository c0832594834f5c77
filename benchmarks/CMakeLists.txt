add_executable(runner runner.cc)
target_link_libraries(runner PRIVATE faiss_aps_data)

add_executable(scale scale.cc)
target_link_libraries(scale PRIVATE faiss_aps_data)

find_package(benchmark CONFIG REQUIRED)
add_executable(kernels kernels.cc)
target_link_libraries(kernels PRIVATE faiss_aps_data benchmark::benchmark_main)

if(FAISS_APS_SQLITE)
  find_library(SQLite_LIBRARY sqlite3 REQUIRED)
  add_executable(c_overhead c_overhead.cc layers.cc)
  target_compile_definitions(c_overhead PRIVATE FAISS_APS_SQLITE="$<TARGET_FILE:faiss_aps_sqlite>")
  target_link_libraries(c_overhead PRIVATE faiss_aps_data faiss_aps::c ${SQLite_LIBRARY})
  add_dependencies(c_overhead faiss_aps_sqlite)
endif()
