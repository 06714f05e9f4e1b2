include(${PROJECT_SOURCE_DIR}/cmake/headers.cmake)
mortar_find_headers(rapidjson json_dir
  HEADER rapidjson/reader.h
  PACKAGE rapidjson-dev
  URL https://github.com/Tencent/rapidjson/archive/refs/tags/v1.1.0.tar.gz
  SHA256 bf7ced29704a1e696fbccf2a2b4ea068e7774fa37f6d7dd4039d0787f8bed98e
  INCLUDE include)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS models.json)
file(READ models.json models)
file(CONFIGURE OUTPUT models.inc CONTENT "R\"json(@models@)json\"\n" @ONLY)
set_source_files_properties(models.cc TARGET_DIRECTORY mortar PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR} COMPILE_OPTIONS -Wno-overlength-strings)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
target_sources(mortar PRIVATE ${sources})
target_include_directories(mortar SYSTEM PRIVATE ${json_dir})
if(MORTAR_SANITIZE) # RapidJSON adds to the null pointer of its empty stack, which Clang reports
  set_property(SOURCE json.cc TARGET_DIRECTORY mortar APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
endif()
