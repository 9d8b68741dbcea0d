"""From a graph to machine code, by torch's Inductor."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import cast

import torch
from torch import Tensor
from torch.fx import Node

from rlrun.compile.cache import cached
from rlrun.system.signals import shielding_children

Code = Callable[..., list[Tensor]]

LARGE_GRAPH = 1000  # operations. A plain gradient step has a few hundred, and unrolled loops have thousands.
ON_A_CPU = {
    "cpp_wrapper": True,  # The calls between kernels are C++ too.
    "cpp_cache_precompile_headers": False,  # That takes as long as reading them six times.
    "cpp.vec_isa_ok": True,  # Otherwise it builds a test program for each instruction set that the CPU has.
    "cpp.min_chunk_size": 2**17,  # numbers for each thread. A sleeping one takes as long to wake.
    "aot_inductor.enable_line_tables": False,
    "pattern_matcher": False,  # It would put the biases back into the products.
    # These passes take time to compile, and save none.
    **dict.fromkeys(["use_joint_graph_passes", "loop_ordering_after_fusion", "loop_reindexing_after_fusion"], False),
    "size_asserts": False,  # The caller has compared the shapes.
}


def compile_graph(graph: torch.fx.GraphModule, examples: list[Tensor], waits: bool = True) -> Code:
    """`waits` for any other process that is compiling the same graph."""
    constants = [getattr(graph, node.target) for node in graph.graph.find_nodes(op="get_attr")]
    is_on_a_cpu = all(each.is_cpu for each in examples)
    options = {
        # Built apart, thousands of calls between kernels are optimised less, and compile three times as fast.
        "cpp_wrapper_build_separate": len(graph.graph.nodes) > LARGE_GRAPH,
        "cpp.threads": torch.get_num_threads(),
        "fallback_random": True,  # the same draws as in eager code
        "compile_threads": 1,  # in this thread, where a stop can interrupt it
        "fx_graph_cache": bool(constants) or not is_on_a_cpu,  # Otherwise the finished library is loaded directly.
        **(ON_A_CPU if is_on_a_cpu else {}),
    }
    shapes = [(each.shape, each.stride(), each.dtype, each.device.type) for each in examples]
    description = graph.code, shapes, [(each.dtype, each.tolist()) for each in constants], options
    counts = len(examples), len(cast(list[Node], graph.graph.output_node().args[0]))
    # Ctrl-C would end the C++ compiler, and the update before the checkpoint would then be an eager one.
    with shielding_children(), torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch")  # Inductor calls parts of torch that are deprecated.
        with cached(repr(description), waits) as folder:
            if code := _finished_library(folder, *counts):
                return code
            from torch import _inductor  # It takes seconds to import.

            known = {name: options[name] for name in options.keys() & _inductor.list_options()}  # to this release
            code = _inductor.compile(graph, list(examples), known)
            return _finished_library(folder, *counts) or code


def _finished_library(folder: Path, inputs: int, outputs: int) -> Code | None:
    """Called directly, it is spared Inductor's tracing at the start, and its layers of Python at each call.

    None unless the caller that Inductor wrote shows that it takes and gives just the graph's own tensors.
    """
    libraries, callers = list(folder.glob("*/*.main.so")), list(folder.glob("*/*.py"))
    if len(libraries) != 1 or len(callers) != 1:
        return None
    caller = callers[0].read_text()
    signs = rf"raii_handles\(input_handles, {inputs}\).*num_outputs={outputs},.*unsafe_alloc_void_ptrs_from_tensors"
    if "constants_tensor" in caller or not re.search(signs, caller, re.DOTALL):
        return None
    from torch._inductor.codecache import CppWrapperCodeCache

    entry = CppWrapperCodeCache._load_library(str(libraries[0]), libraries[0].name.partition(".")[0]).inductor_entry_cpp
    to_handles = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors
    to_tensors = torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs
    return lambda *tensors: to_tensors(entry(to_handles(list(tensors))))
