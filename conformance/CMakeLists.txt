# The suite and the command are much of what `make run` waits for. Their files share many templates,
# so a target is compiled as one unit, and no two of its files may define the same name. A build that
# exports its commands keeps them apart, for clang-tidy and editors. `level` takes the place of -O3.
function(mortar_compile_quickly target level)
  if(NOT CMAKE_EXPORT_COMPILE_COMMANDS)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
  if(CMAKE_CXX_FLAGS_RELEASE MATCHES "-O3")
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:${level}>)
  endif()
endfunction()

# Both are object libraries, since nothing refers to the constants that register families and checks,
# and a linker would drop them from an archive. So a program must link each one directly.
file(GLOB problems CONFIGURE_DEPENDS problems/*.cc)
add_library(mortar_problems OBJECT ${problems})
mortar_compile_quickly(mortar_problems -O2) # the benchmark times their calls
# Of src/, the suite uses only core/: the scalar formats and the floating-point state.
target_include_directories(mortar_problems PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(mortar_problems PUBLIC mortar::mortar)
if(MORTAR_SANITIZE) # drawing values is much of a check's time, and is not what is checked
  set_source_files_properties(problems/random.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
endif()

file(GLOB checks CONFIGURE_DEPENDS checks/*.cc)
add_library(mortar_checks OBJECT ${checks})
mortar_compile_quickly(mortar_checks -O1)
target_link_libraries(mortar_checks PUBLIC mortar_problems)
