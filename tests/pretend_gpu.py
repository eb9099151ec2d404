"""A second device for machines without a GPU.

Its tensors keep their numbers on the CPU, and obey CUDA's rules on mixing devices. Each read from the device is
counted, since on a GPU it would wait for all queued work. Importing this registers a backend for good, so it runs
as a program: each argument is one run's overrides, and it prints each run's curves and reads as JSON.
"""

import json
import sys
from contextlib import ExitStack
from unittest.mock import patch

import pytorch_lightning as pl
import torch
from own_parts import run
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from riskfit.training.trainer import Trainer

_setup_privateuseone_for_python_backend(rename="pretend")
DEVICE = torch.device("pretend", 0)
# The host needs their value, or the shape of their result depends on it.
WAITING = {
    "_local_scalar_dense",
    "item",
    "is_nonzero",
    "equal",
    "nonzero",
    "bincount",
    "masked_select",
    "_unique2",
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, numbers):
        layout = {
            "strides": numbers.stride(),
            "storage_offset": numbers.storage_offset(),
            "dtype": numbers.dtype,
        }
        tensor = cls._make_wrapper_subclass(cls, numbers.shape, device=DEVICE, **layout)
        tensor.numbers = numbers
        return tensor

    def __repr__(self):
        return f"Remote({self.numbers})"

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def tolist(self):
        return self.cpu().tolist()

    def new_tensor(self, values, dtype=None):
        return torch.tensor(values, dtype=dtype or self.dtype).to(DEVICE)

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return RULES.__torch_dispatch__(operator, types, args, kwargs)


class Rules(TorchDispatchMode):
    reads = operations = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), operator.overloadpacket.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        remote = {id(tensor.numbers): tensor for tensor in tensors if isinstance(tensor, Remote)}
        stays = kwargs["device"].type == DEVICE.type if kwargs.get("device") else bool(remote)
        if not (remote or stays):
            return operator(*args, **kwargs)
        into_host = isinstance(args[0], torch.Tensor) and not isinstance(args[0], Remote)
        if remote and name != "copy_":
            mixes = any(tensor.ndim and not isinstance(tensor, Remote) for tensor in tensors)
            writes = into_host and operator._schema.is_mutable
            if writes or kwargs.get("generator") or (mixes and (into_host or name not in INDEXING)):
                raise RuntimeError(f"Expected all tensors to be on the same device in {name}")
        masks = name == "index" and any(index is not None and index.dtype == torch.bool for index in args[1])
        self.reads += name in WAITING or masks or not stays or (name == "copy_" and into_host)
        self.operations += 1
        kwargs |= {"device": torch.device("cpu")} if kwargs.get("device") else {}
        bare_args, bare_kwargs = tree_map_only(Remote, lambda tensor: tensor.numbers, (args, kwargs))
        result = operator(*bare_args, **bare_kwargs)
        if name == "copy_":
            return args[0]
        written = remote if operator._schema.is_mutable else {}
        return (
            tree_map_only(torch.Tensor, lambda t: written[id(t)] if id(t) in written else Remote(t), result)
            if stays
            else result
        )


RULES = Rules()


class Accelerator(pl.accelerators.CPUAccelerator):
    def setup_device(self, device):
        """Lightning's own refuses any device but the CPU."""


def _replacements():
    trainer, tensor, check = pl.Trainer, torch.tensor, Trainer.model_post_init

    def on_device(self, context):
        check(self, context)
        vars(self)["device"] = str(DEVICE) if self.device == "cuda" else self.device

    def new_trainer(**arguments):
        if arguments["accelerator"] != "cpu":
            arguments |= {
                "accelerator": "auto",
                "strategy": pl.strategies.SingleDeviceStrategy(DEVICE, Accelerator()),
            }
        return trainer(**arguments)

    def new_tensor(*args, device=None, **kwargs):  # PyTorch's own copies without the dispatcher
        return tensor(*args, **kwargs).to(device)

    new_trainer.__wrapped__ = trainer
    return [
        patch.object(Trainer, "model_post_init", on_device),
        patch.object(pl, "Trainer", new_trainer),
        patch.object(torch, "tensor", new_tensor),
    ]


def on_pretend_gpu(overrides):
    with ExitStack() as stack:
        for context in (*_replacements(), torch.autograd.set_multithreading_enabled(False), RULES):
            stack.enter_context(context)
        RULES.reads = RULES.operations = 0
        result = run(*overrides, "trainer=gpu")
    return {"curves": result.curves, "reads": RULES.reads, "operations": RULES.operations}


if __name__ == "__main__":
    torch.__future__.set_overwrite_module_params_on_conversion(
        True
    )  # a Parameter cannot change its type in place
    print(json.dumps({words: on_pretend_gpu(words.split()) for words in sys.argv[1:]}))
