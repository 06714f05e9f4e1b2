# Installs a plug-in's library and Python files as the folder mortar/<host> of a wheel.
function(mortar_install_in_wheel target host)
  # An empty library of the same name stands in for the base package's, which is not there yet.
  file(WRITE ${CMAKE_BINARY_DIR}/empty.cc "")
  add_library(mortar SHARED ${CMAKE_BINARY_DIR}/empty.cc)
  target_include_directories(mortar INTERFACE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../include)
  target_link_libraries(${target} PRIVATE -Wl,--no-as-needed mortar)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/..")
  install(TARGETS ${target} LIBRARY DESTINATION mortar/${host})
  install(DIRECTORY package/ DESTINATION mortar/${host} FILES_MATCHING PATTERN *.py
          PATTERN __pycache__ EXCLUDE)
endfunction()
