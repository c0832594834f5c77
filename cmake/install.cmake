# A relocatable package. With FAISS_APS_BUNDLE it needs nothing else: FAISS and the other libraries
# go to folders of their own, where they cannot shadow the system's.
include(CMakePackageConfigHelpers)

set(installed faiss_aps)
if(TARGET faiss-aps)
  list(APPEND installed faiss-aps)
endif()
set_target_properties(${installed} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/faiss_aps")

if(FAISS_APS_BUNDLE)
  set(collect RUNTIME_DEPENDENCY_SET bundled)
  get_target_property(faiss_include faiss INTERFACE_INCLUDE_DIRECTORIES)
  get_target_property(faiss_library faiss LOCATION)
  cmake_path(GET faiss_library PARENT_PATH faiss_libraries)
  install(DIRECTORY ${faiss_include}/faiss DESTINATION include/faiss_aps/bundled)
else()
  set_target_properties(${installed} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

install(TARGETS ${installed} EXPORT faiss_aps ${collect} LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
if(FAISS_APS_BUNDLE)
  install(RUNTIME_DEPENDENCY_SET bundled DESTINATION lib/faiss_aps
    DIRECTORIES ${faiss_libraries} PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|dl|m|pthread|rt)\\.so)"
    POST_EXCLUDE_REGEXES "^(/usr)?/lib")
endif()
install(DIRECTORY include/ DESTINATION include)
install(EXPORT faiss_aps NAMESPACE faiss_aps:: FILE faiss_aps-targets.cmake DESTINATION lib/cmake/faiss_aps)

configure_package_config_file(cmake/faiss_aps-config.cmake.in faiss_aps-config.cmake
  INSTALL_DESTINATION lib/cmake/faiss_aps)
write_basic_package_version_file(faiss_aps-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/faiss_aps-config.cmake ${PROJECT_BINARY_DIR}/faiss_aps-config-version.cmake
  DESTINATION lib/cmake/faiss_aps)
