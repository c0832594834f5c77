file(GLOB capi_sources CONFIGURE_DEPENDS *.cc)
add_library(faiss_aps_c SHARED ${capi_sources})
add_library(faiss_aps::c ALIAS faiss_aps_c)
target_include_directories(faiss_aps_c PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_definitions(faiss_aps_c PRIVATE FAISS_APS_VERSION="${PROJECT_VERSION}")
target_link_libraries(faiss_aps_c PRIVATE $<BUILD_INTERFACE:faiss_aps> $<BUILD_INTERFACE:faiss_aps_internal>)
# OpenMP's threads outlive a dlclose, and so must their code.
target_link_options(faiss_aps_c PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(faiss_aps_c PROPERTIES
  EXPORT_NAME c SOVERSION 1 LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_dependencies(faiss_aps_products faiss_aps_c)

if(FAISS_APS_PRELOAD)
  add_library(faiss_aps_hooks MODULE preload/hooks.cc)
  target_link_libraries(faiss_aps_hooks PRIVATE faiss_aps faiss_aps_internal ${CMAKE_DL_LIBS})
  # A call is told apart by where it returns to.
  target_compile_options(faiss_aps_hooks PRIVATE -fno-optimize-sibling-calls)

  add_library(faiss_aps_preload MODULE preload/interpose.cc)
  target_include_directories(faiss_aps_preload PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(faiss_aps_preload SYSTEM PRIVATE
    $<TARGET_PROPERTY:faiss,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(faiss_aps_preload PRIVATE FAISS_VERSION="${faiss_VERSION}"
    FAISS_SONAME="$<TARGET_SONAME_FILE_NAME:faiss>" HOOKS_LIBRARY="$<TARGET_FILE_NAME:faiss_aps_hooks>")
  target_link_options(faiss_aps_preload PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
  target_link_libraries(faiss_aps_preload PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(faiss_aps_preload PROPERTIES BUILD_RPATH $ORIGIN)
  add_dependencies(faiss_aps_preload faiss_aps_hooks)
  add_dependencies(faiss_aps_products faiss_aps_preload)
endif()
