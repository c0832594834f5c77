# Only the header: the host brings its own SQLite.
find_path(SQLite_HEADERS sqlite3ext.h REQUIRED)

# What reads users' text and bytes. It needs neither SQLite nor the index, so it can be fuzzed alone.
add_library(faiss_aps_sql_arguments STATIC options.cc vectors.cc)
target_include_directories(faiss_aps_sql_arguments PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(faiss_aps_sql_arguments PUBLIC
  absl::str_format absl::strings nlohmann_json::nlohmann_json)

add_library(faiss_aps_sqlite MODULE cursor.cc drift.cc extension.cc loading.cc mirror.cc module.cc
  nearest.cc plan.cc rankings.cc rowids.cc statement.cc store.cc table.cc)
target_include_directories(faiss_aps_sqlite SYSTEM PRIVATE ${SQLite_HEADERS})
target_link_libraries(faiss_aps_sqlite PRIVATE
  faiss_aps::c faiss_aps_sql_arguments absl::cleanup absl::flat_hash_map absl::flat_hash_set)
target_link_options(faiss_aps_sqlite PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(faiss_aps_sqlite PROPERTIES
  PREFIX "" LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_dependencies(faiss_aps_products faiss_aps_sqlite)
