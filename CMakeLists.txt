cmake_minimum_required(VERSION 3.24)
project(faiss_aps VERSION 0.1.0 LANGUAGES CXX)

option(FAISS_APS_CLI "Build the faiss-aps program" ON)
option(FAISS_APS_TESTS "Build the tests and examples" OFF)
option(FAISS_APS_BENCHMARKS "Build the benchmarks" OFF)
option(FAISS_APS_BUNDLE "Install FAISS and the other libraries in use along with ours" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_package(OpenMP REQUIRED)
find_package(faiss CONFIG REQUIRED)
if(faiss_VERSION VERSION_LESS 1.10)
  message(FATAL_ERROR "faiss-aps needs FAISS 1.10 or later, and found ${faiss_VERSION}")
endif()
find_package(absl CONFIG REQUIRED)
find_package(hwy 1.3 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_path(Boost_HEADERS boost/math/special_functions/beta.hpp REQUIRED)

# What code inside the project compiles with.
add_library(faiss_aps_internal INTERFACE)
target_include_directories(faiss_aps_internal INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(faiss_aps_internal SYSTEM INTERFACE ${Boost_HEADERS})
target_link_libraries(faiss_aps_internal INTERFACE
  OpenMP::OpenMP_CXX hwy::hwy hwy::hwy_contrib nlohmann_json::nlohmann_json
  absl::cleanup absl::crc32c absl::flat_hash_map absl::flat_hash_set absl::str_format absl::strings)
# The kernels keep registers in arrays, which needs vectors of a fixed size.
target_compile_definitions(faiss_aps_internal INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SCALAR|HWY_SSSE3|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE|HWY_RVV)")

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS api/*.cc faiss_ext/*.cc maintenance/*.cc)
add_library(faiss_aps SHARED ${library_sources})
add_library(faiss_aps::faiss_aps ALIAS faiss_aps)
target_compile_features(faiss_aps PUBLIC cxx_std_20)
target_compile_options(faiss_aps PRIVATE -fno-math-errno -fno-trapping-math -fno-semantic-interposition)
target_include_directories(faiss_aps PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(faiss_aps PUBLIC $<BUILD_INTERFACE:faiss> PRIVATE $<BUILD_INTERFACE:faiss_aps_internal>)
set_target_properties(faiss_aps PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# All that is installed.
add_custom_target(faiss_aps_products DEPENDS faiss_aps)

if(FAISS_APS_CLI OR FAISS_APS_TESTS OR FAISS_APS_BENCHMARKS)
  add_subdirectory(cli)
endif()
if(FAISS_APS_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
if(FAISS_APS_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
include(cmake/install.cmake)
