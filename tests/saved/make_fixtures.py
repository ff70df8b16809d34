"""How the pickles of release 0.1 were made. Run it with that release, never with a later one.

cookbook-1.tar.gz is that release's cookbook, and the wheel is its first chapter, built with no nvcc.
cookbook-2.tar.gz is the cookbook of release 0.2, from `git archive`.
"""

import pickle
from pathlib import Path

import saved_ops
import torch

import opbook

HERE = Path(__file__).parent

built = opbook.register_op("saved_built").add_param("by", float, 2.0).add_type_rel("Identity")
built.set_attr("FCompute", saved_ops.compute).set_attr("FGradient", saved_ops.gradient)

typed = opbook.get_op("saved_typed")
ops = {"typed": typed, "mx": opbook.get_op("saved_mx"), "built": built.op}
(HERE / "python-ops-1.pickle").write_bytes(pickle.dumps(ops))

called, fresh = opbook.torch_module(typed, by=3), opbook.torch_module(typed, by=3)
called(torch.ones(2))
modules = {"called": called, "fresh": fresh, "function": opbook.to_torch(opbook.ops.tanh)}
torch.save(modules | {"empty state": fresh.state_dict()}, HERE / "modules-1.pt")
