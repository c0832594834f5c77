# The extension module. As part of the main build it makes an importable package in build/python.
# pip builds this folder as a project of its own.
if(SKBUILD)
  cmake_minimum_required(VERSION 3.26)
  project(faiss_aps_python VERSION ${SKBUILD_PROJECT_VERSION} LANGUAGES NONE)
  # In a conda environment, FAISS and the compiler that suits it lie beside Python.
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(sys.base_prefix, end='')"
    OUTPUT_VARIABLE python_prefix COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND CMAKE_PREFIX_PATH ${python_prefix})
  if(NOT DEFINED ENV{CXX})
    find_program(CMAKE_CXX_COMPILER c++)
  endif()
  enable_language(CXX)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  set(CMAKE_INSTALL_RPATH $ORIGIN)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)
find_package(OpenMP REQUIRED)
find_package(faiss CONFIG REQUIRED)
find_package(absl CONFIG REQUIRED)

cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH root)
set(FAISS_APS_LIBRARY "" CACHE FILEPATH "A libfaiss_aps built from these sources, to link with")
if(FAISS_APS_LIBRARY)
  add_library(faiss_aps SHARED IMPORTED)
  set_target_properties(faiss_aps PROPERTIES IMPORTED_LOCATION ${FAISS_APS_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${root}/include)
elseif(SKBUILD)
  set(FAISS_APS_CLI OFF)
  set(FAISS_APS_C OFF)
  add_subdirectory(${root} library EXCLUDE_FROM_ALL)
  # A wheel cannot hold the links to a versioned name.
  set_property(TARGET faiss_aps PROPERTY VERSION)
  set_property(TARGET faiss_aps PROPERTY SOVERSION)
  set_property(TARGET faiss_aps PROPERTY INSTALL_RPATH)
  install(TARGETS faiss_aps LIBRARY DESTINATION faiss_aps)
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*.cc)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_compile_features(_core PRIVATE cxx_std_20)
target_compile_definitions(_core PRIVATE FAISS_APS_VERSION="${PROJECT_VERSION}")
find_path(Boost_HEADERS boost/intrusive/list.hpp REQUIRED)
target_include_directories(_core PRIVATE ${root})
target_include_directories(_core SYSTEM PRIVATE ${Boost_HEADERS})
target_link_libraries(_core PRIVATE
  faiss_aps faiss OpenMP::OpenMP_CXX absl::cleanup absl::function_ref absl::str_format)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION faiss_aps)
  return()
endif()
set(package ${CMAKE_CURRENT_BINARY_DIR}/faiss_aps)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/faiss_aps faiss_aps/*.py* faiss_aps/ray)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/faiss_aps/${module} ${package}/${module} SYMBOLIC)
endforeach()
