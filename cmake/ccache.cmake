# Compiles through ccache where it is installed. With paths made relative to the checkout, all builds
# in a build/<name> folder share their objects: release, dev and those of the install tests.
find_program(MORTAR_CCACHE ccache DOC "The compiler cache, or OFF for none")
if(MORTAR_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${MORTAR_CCACHE})
endif()
