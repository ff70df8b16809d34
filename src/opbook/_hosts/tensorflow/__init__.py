"""This package is the adapter for TensorFlow."""

from opbook._hosts.tensorflow.call import as_function as as_function
from opbook._hosts.tensorflow.call import entry as entry
