# Builds against an installed faiss-aps:
#   cmake -S examples -B /tmp/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/examples
cmake_minimum_required(VERSION 3.24)
project(faiss_aps_examples LANGUAGES C CXX)

if(NOT TARGET faiss_aps::faiss_aps)
  find_package(faiss_aps REQUIRED)
endif()

enable_testing()
foreach(example first_search upgrade_file own_geometry)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE faiss_aps::faiss_aps)
  add_test(NAME example.${example} COMMAND ${example})
endforeach()

if(TARGET faiss_aps::c)
  add_executable(search_in_c search.c)
  target_link_libraries(search_in_c PRIVATE faiss_aps::c)
  add_test(NAME example.search_in_c COMMAND search_in_c)
endif()
