cmake_minimum_required(VERSION 3.21)
project(stateful_ops LANGUAGES C CXX)

include(find_opbook.cmake)
opbook_add_package(stateful_ops bindings.cc)
install(FILES dropout_custom_op.py nearest_distance_custom_op.py DESTINATION stateful_ops)
