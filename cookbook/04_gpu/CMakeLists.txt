cmake_minimum_required(VERSION 3.21)
project(gpu_ops LANGUAGES C CXX)

include(find_opbook.cmake)
opbook_add_package(gpu_ops bindings.cc)
install(FILES softmax_custom_op.py DESTINATION gpu_ops)
