target_sources(mortar PRIVATE absent.cc)
