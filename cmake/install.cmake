# A relocatable package. With FAISS_APS_BUNDLE it needs nothing else: see bundle.cmake.
include(CMakePackageConfigHelpers)

# Installs the target if it is built, and adds its path to the list `group`.
function(install_product target folder group)
  if(NOT TARGET ${target})
    return()
  endif()
  install(TARGETS ${target} ${ARGN} DESTINATION ${folder})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib" INSTALL_RPATH_USE_LINK_PATH ON)
  set(${group} ${${group}} ${folder}/$<TARGET_FILE_NAME:${target}> PARENT_SCOPE)
endfunction()

install_product(faiss_aps lib cxx_products EXPORT faiss_aps)
install_product(faiss-aps bin cxx_products EXPORT faiss_aps)
install_product(faiss_aps_hooks lib cxx_products)
install_product(faiss_aps_preload lib cxx_products)
install_product(faiss_aps_c lib c_products EXPORT faiss_aps)
install_product(faiss_aps_sqlite lib c_products)

install(DIRECTORY include/ DESTINATION include)
if(FAISS_APS_C)
  install(DIRECTORY capi/include/ DESTINATION include)
  configure_file(cmake/faiss_aps.pc.in faiss_aps.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/faiss_aps.pc DESTINATION lib/pkgconfig)
endif()

if(FAISS_APS_BUNDLE)
  find_program(PATCHELF patchelf REQUIRED)
  get_target_property(faiss_include faiss INTERFACE_INCLUDE_DIRECTORIES)
  install(DIRECTORY ${faiss_include}/faiss DESTINATION include/faiss_aps/bundled)
  install(CODE "
    set(built \"${PROJECT_BINARY_DIR}\")
    set(cxx_products \"${cxx_products}\")
    set(c_products \"${c_products}\")
    set(patchelf \"${PATCHELF}\")
    set(nm \"${CMAKE_NM}\")
    set(strip \"${CMAKE_STRIP}\")
    include(\"${CMAKE_CURRENT_LIST_DIR}/bundle.cmake\")")
else()
  set(faiss_hint ${faiss_DIR})
endif()

install(EXPORT faiss_aps NAMESPACE faiss_aps:: FILE faiss_aps-targets.cmake DESTINATION lib/cmake/faiss_aps)
configure_package_config_file(cmake/faiss_aps-config.cmake.in faiss_aps-config.cmake
  INSTALL_DESTINATION lib/cmake/faiss_aps)
write_basic_package_version_file(faiss_aps-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/faiss_aps-config.cmake ${PROJECT_BINARY_DIR}/faiss_aps-config-version.cmake
  DESTINATION lib/cmake/faiss_aps)
