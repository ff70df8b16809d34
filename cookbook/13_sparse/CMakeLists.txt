cmake_minimum_required(VERSION 3.21)
project(sparse_ops LANGUAGES C CXX)

include(find_opbook.cmake)
opbook_add_package(sparse_ops bindings.cc)
install(FILES spmm_custom_op.py embedding_custom_op.py sparse_types.py DESTINATION sparse_ops)
