# Runs at install time, and copies the libraries that the products need from the build environment.
#
# A C++ user shares FAISS and the C++ runtime with us, so lib/faiss_aps/ has those as they are.
#
# The C library and the SQLite extension are guests of a host that may have loaded an older C++
# runtime, or another FAISS, BLAS or OpenMP, or may load one later. Other file names would not keep
# those apart, since SQLite makes an extension's symbols global, and those of all that it needs. So
# lib/faiss_aps/private/ has copies in which every file and every symbol is renamed.
cmake_policy(VERSION 3.24)
set(root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
cmake_path(ABSOLUTE_PATH root)
set(private_prefix faiss_aps_private_)

macro(run)
  execute_process(COMMAND ${ARGV} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
endmacro()

# Sets `needed` to the sonames that `products` load from neither the system nor the build,
# and source_of_<soname>.
macro(find_needed products)
  set(needed)
  foreach(product IN LISTS ${products})
    run(ldd "${built}/${product}")
    string(REGEX MATCHALL "[^\t\n]+ => [^\n]+ \\(0x" lines "${output}")
    foreach(line IN LISTS lines)
      string(REGEX MATCH "(.+) => (.+) \\(0x" line "${line}")
      set(soname ${CMAKE_MATCH_1})
      file(REAL_PATH "${CMAKE_MATCH_2}" source_of_${soname})
      cmake_path(IS_PREFIX built "${source_of_${soname}}" is_product)
      if(NOT is_product AND NOT source_of_${soname} MATCHES "^(/usr)?/lib")
        list(APPEND needed ${soname})
      endif()
    endforeach()
  endforeach()
  list(REMOVE_DUPLICATES needed)
endmacro()

# Writes a new file, so that a process which has the old one mapped goes on running.
function(copy_library source destination)
  file(REMOVE "${destination}")
  run("${strip}" --strip-unneeded -o "${destination}" "${source}")
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${destination}")
  set(CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_MANIFEST_FILES}" PARENT_SCOPE)
endfunction()

# Points a file at these folders alone, ahead of LD_LIBRARY_PATH.
function(set_search_path file path)
  run("${patchelf}" --force-rpath --set-rpath "${path}" "${file}")
endfunction()

# Writes "old new" for each symbol that `libraries` define, except the names of symbol versions and
# those that one of them takes from the system.
function(write_symbol_map libraries map)
  run("${nm}" --dynamic --undefined-only --format=posix ${libraries})
  string(REGEX MATCHALL "[^\n@]+@(GLIBC|GCC)_" systems "${output}")
  list(TRANSFORM systems REPLACE "@.*" "")
  run("${nm}" --dynamic --defined-only --format=posix ${libraries})
  string(REGEX MATCHALL "\n[^\n ]+ [BDRTVWiu] " names "${output}")
  list(TRANSFORM names REPLACE "^\n([^@ ]+).*" "\\1")
  list(REMOVE_DUPLICATES names)
  list(REMOVE_ITEM names ${systems})
  list(TRANSFORM names REPLACE ".+" "\\0 ${private_prefix}\\0\n")
  file(WRITE "${map}" ${names})
endfunction()

file(REAL_PATH "${built}" built)
message(STATUS "Bundling: ${root}/lib/faiss_aps")
file(REMOVE_RECURSE "${root}/lib/faiss_aps")
file(MAKE_DIRECTORY "${root}/lib/faiss_aps")

find_needed(cxx_products)
foreach(soname IN LISTS needed)
  copy_library("${source_of_${soname}}" "${root}/lib/faiss_aps/${soname}")
  set_search_path("${root}/lib/faiss_aps/${soname}" "$ORIGIN")
endforeach()
foreach(product IN LISTS cxx_products)
  set_search_path("${root}/${product}" "$ORIGIN/../lib:$ORIGIN/../lib/faiss_aps")
endforeach()

if(NOT c_products)
  return()
endif()
find_needed(c_products)
# An exception must meet one unwinder all the way, so that stays the system's.
list(REMOVE_ITEM needed libgcc_s.so.1)
list(GET cxx_products 0 cxx_library)
run("${patchelf}" --print-soname "${built}/${cxx_library}")
string(STRIP "${output}" soname)
list(APPEND needed ${soname})
# conda-forge may put LLVM's OpenMP under GNU's name, and two copies of LLVM's abort the process.
get_filename_component(folder "${source_of_libgomp.so.1}" DIRECTORY)
if(EXISTS "${folder}/libgomp.so.1.0.0")
  set(source_of_libgomp.so.1 "${folder}/libgomp.so.1.0.0")
endif()

set(private "${root}/lib/faiss_aps/private")
file(MAKE_DIRECTORY "${private}")
set(copies)
set(renames)
foreach(soname IN LISTS needed)
  copy_library("${source_of_${soname}}" "${private}/${private_prefix}${soname}")
  list(APPEND copies "${private}/${private_prefix}${soname}")
  list(APPEND renames --replace-needed ${soname} ${private_prefix}${soname})
endforeach()
write_symbol_map("${copies}" "${private}/symbols")

# Each kind of edit gets a run of its own, as patchelf does not combine them all.
function(make_private file search_path)
  run("${patchelf}" --rename-dynamic-symbols "${private}/symbols" "${file}")
  run("${patchelf}" ${renames} "${file}")
  set_search_path("${file}" "${search_path}")
endfunction()

foreach(copy IN LISTS copies)
  cmake_path(GET copy FILENAME name)
  make_private("${copy}" "$ORIGIN")
  run("${patchelf}" --set-soname ${name} "${copy}")
endforeach()
foreach(product IN LISTS c_products)
  make_private("${root}/${product}" "$ORIGIN:$ORIGIN/faiss_aps/private")
endforeach()
file(REMOVE "${private}/symbols")
