"""Quantizes, shards, traces and scripts a TorchRec model, without naming Tote.

usage: served.py RESULT
"""

import io
import sys

import sharded
import torch
from torchrec.distributed.global_settings import set_propogate_device
from torchrec.distributed.planner import ParameterConstraints
from torchrec.fx import Tracer
from torchrec.inference import modules as inference


class Served(sharded.Model):
    def forward(self, ids, lengths):
        keys = ["f0", "f1", "f2", "f3"]
        found = self.tables(sharded.torchrec.KeyedJaggedTensor(keys, ids, lengths=lengths))
        if self.kind == "sequence":
            return torch.cat([found[key].values() for key in keys])
        return torch.cat([found[key] for key in keys], dim=1)


def scripted(model):
    graph = Tracer(leaf_modules=["IntNBitTableBatchedEmbeddingBagsCodegen"]).trace(model)
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(torch.fx.GraphModule(model, graph)), file)
    file.seek(0)
    return torch.jit.load(file)


@torch.no_grad()
def main():
    set_propogate_device(True)  # Without it, TorchRec puts quantized shards on GPUs.
    batch = sharded.draw("sum", 0, 0)
    inputs = batch.values(), batch.lengths()
    where, placed = sharded.DEVICE.type, [each.to(sharded.DEVICE) for each in inputs]
    seen = {"library": sys.modules["fbgemm_gpu"].__variant__}
    for kind, dtype in [("sum", torch.int8), ("mean", torch.quint4x2), ("sequence", torch.int8)]:
        torch.manual_seed(1)
        model = Served(kind, "cpu")
        seen[kind, "float"] = model(*inputs)
        model = inference.quantize_inference_model(model, quantization_dtype=dtype)
        seen[kind, "quantized"] = model(*inputs)
        seen[kind, "scripted"] = scripted(model)(*inputs)
        by_table = {name: ParameterConstraints(["table_wise"]) for name in sharded.TABLES}
        weights = inference.get_table_to_weights_from_tbe(model)
        model, _ = inference.shard_quant_model(
            model, sharded.RANKS, where, where, constraints=by_table
        )
        inference.assign_weights_to_tbe(model, weights)
        seen[kind, "sharded"] = model(*placed).cpu()
        seen[kind, "sharded and scripted"] = scripted(model)(*placed).cpu()
    torch.save(seen, sys.argv[1])


if __name__ == "__main__":
    main()
