cmake_minimum_required(VERSION 3.21)
project(framework_ops LANGUAGES C CXX)

include(find_opbook.cmake)
opbook_add_package(framework_ops bindings.cc)
install(FILES roi_align_custom_op.py DESTINATION framework_ops)
