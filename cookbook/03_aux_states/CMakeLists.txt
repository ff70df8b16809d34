cmake_minimum_required(VERSION 3.21)
project(aux_state_ops LANGUAGES C CXX)

include(find_opbook.cmake)
opbook_add_package(aux_state_ops bindings.cc)
install(FILES batch_norm_custom_op.py DESTINATION aux_state_ops)
