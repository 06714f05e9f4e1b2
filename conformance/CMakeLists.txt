add_library(mortar_problems STATIC
  problems/activations.cc
  problems/array.cc
  problems/compare.cc
  problems/families.cc
  problems/fusions.cc
  problems/gradients.cc
  problems/mirror.cc
  problems/problem.cc
  problems/random.cc
  problems/softmax.cc
  problems/splits.cc)
if(MORTAR_SANITIZE) # drawing values is much of a check's time, and is not what is checked
  set_source_files_properties(problems/random.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
endif()
# Of src/, the suite uses only core/: the scalar formats and the floating-point state.
target_include_directories(mortar_problems PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(mortar_problems PUBLIC mortar::mortar)

add_library(mortar_checks OBJECT
  checks/accuracy.cc
  checks/activations.cc
  checks/awkward.cc
  checks/cases.cc
  checks/float_state.cc
  checks/fusions.cc
  checks/gradients.cc
  checks/invariance.cc
  checks/quantizer.cc
  checks/sizes.cc
  checks/softmax.cc
  checks/splits.cc
  checks/suite.cc)
target_link_libraries(mortar_checks PUBLIC mortar_problems)
