include_guard()

# Sets `result` to an include folder for a library of which only the headers are used: nothing of it
# is needed at run time, and a cross build can use the host's copy. MORTAR_<NAME>_DIR picks a copy.
# Where there is none, the archive at URL is fetched, which has the headers under INCLUDE.
function(mortar_find_headers name result)
  cmake_parse_arguments(arg "" "HEADER;PACKAGE;URL;SHA256;INCLUDE" "" ${ARGN})
  string(TOUPPER MORTAR_${name}_DIR installed)
  find_path(${installed} ${arg_HEADER}
            PATHS /usr/include /usr/local/include
            DOC "The folder that holds ${arg_HEADER}" CMAKE_FIND_ROOT_PATH_BOTH)

  if(${installed})
    set(found ${${installed}})
  else()
    message(STATUS "${name} is not installed (${arg_PACKAGE} on Debian and Ubuntu): fetching it")
    include(FetchContent)
    if(POLICY CMP0135)
      cmake_policy(SET CMP0135 NEW)
    endif()
    FetchContent_Declare(${name}
      URL ${arg_URL} URL_HASH SHA256=${arg_SHA256} SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(${name})
    set(found ${${name}_SOURCE_DIR}/${arg_INCLUDE})
  endif()

  # A link to the library's folder alone keeps other headers, such as the host's C library, out of sight.
  cmake_path(GET arg_HEADER PARENT_PATH folder)
  set(links ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(MAKE_DIRECTORY ${links})
  file(CREATE_LINK ${found}/${folder} ${links}/${folder} SYMBOLIC)
  set(${result} ${links} PARENT_SCOPE)
endfunction()
