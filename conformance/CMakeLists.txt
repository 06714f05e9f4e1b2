file(GLOB problems CONFIGURE_DEPENDS problems/*.cc)
add_library(mortar_problems STATIC ${problems})
if(MORTAR_SANITIZE) # drawing values is much of a check's time, and is not what is checked
  set_source_files_properties(problems/random.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
endif()
# Of src/, the suite uses only core/: the scalar formats and the floating-point state.
target_include_directories(mortar_problems PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(mortar_problems PUBLIC mortar::mortar)

file(GLOB checks CONFIGURE_DEPENDS checks/*.cc)
add_library(mortar_checks OBJECT ${checks})
target_link_libraries(mortar_checks PUBLIC mortar_problems)
