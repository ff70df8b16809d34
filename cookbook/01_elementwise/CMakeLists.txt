cmake_minimum_required(VERSION 3.21)
project(elementwise_ops LANGUAGES C CXX)

include(find_opbook.cmake)
opbook_add_package(elementwise_ops bindings.cc)
install(FILES quadratic_custom_op.py DESTINATION elementwise_ops)
