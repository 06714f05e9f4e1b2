include(${PROJECT_SOURCE_DIR}/cmake/headers.cmake)
mortar_find_headers(nlohmann_json json_dir
  HEADER nlohmann/json.hpp
  PACKAGE nlohmann-json3-dev
  URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
  SHA256 d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d
  INCLUDE include)

target_sources(mortar PRIVATE
  config.cc
  json.cc
  models.cc
  rope_types.cc
  settings.cc
  text.cc
  value.cc)
target_include_directories(mortar SYSTEM PRIVATE ${json_dir})
