cmake_minimum_required(VERSION 3.21)
project(graph_ops LANGUAGES C CXX)

include(find_opbook.cmake)
opbook_add_package(graph_ops bindings.cc)
install(FILES bias_relu_custom_op.py plain_batch_norm_custom_op.py fuse_bias_relu.py fuser.py
        DESTINATION graph_ops)
