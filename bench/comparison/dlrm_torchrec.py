"""Gives the DLRM TorchRec's sharded tables, on whichever library `import fbgemm_gpu` gives."""

from collections.abc import Mapping, Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.distributed.types import ShardingPlan

from comparison.dlrm_models import LEARNING_RATE, Model
from comparison.shapes import Table


class TorchrecModel(Model):
    """Gives each rank a run of whole tables, so that the output's columns stay in their order."""

    def __init__(self, tables: Sequence[Table]) -> None:
        super().__init__(tables)
        self.names = [f"t{index}" for index in range(len(tables))]
        configs = [
            EmbeddingBagConfig(table.rows, table.width, name, feature_names=[name])
            for name, table in zip(self.names, tables, strict=True)
        ]
        self.bags = EmbeddingBagCollection(configs, device=torch.device("meta"))
        _apply_optimizer_in_backward(torch.optim.SGD, self.bags.parameters(), {"lr": LEARNING_RATE})

    def distribute(self) -> tuple[nn.Module, torch.optim.Optimizer]:
        ranks, sharder = dist.get_world_size(), EmbeddingBagCollectionSharder()
        places = {x: table_wise(i * ranks // len(self.names)) for i, x in enumerate(self.names)}
        plan = construct_module_sharding_plan(self.bags, places, sharder, ranks, ranks, "cpu")
        sharded = DistributedModelParallel(
            self,
            plan=ShardingPlan({"bags": plan}),
            sharders=[sharder],
            init_data_parallel=ranks > 1,
        )
        return sharded, torch.optim.SGD(self.dense.parameters(), LEARNING_RATE)

    def local_tables(self) -> Mapping[int, Tensor]:
        weights = self.bags.state_dict()
        return {
            index: shard.tensor
            for index, name in enumerate(self.names)
            for shard in weights[f"embedding_bags.{name}.weight"].local_shards()
        }

    def prepare(self, ids: Tensor) -> KeyedJaggedTensor:
        lengths, offsets = torch.ones(ids.numel()).int(), torch.arange(ids.numel() + 1).int()
        values = ids.T.flatten().int()
        return KeyedJaggedTensor(self.names, values, lengths=lengths, offsets=offsets).sync()

    def look_up(self, prepared: KeyedJaggedTensor) -> Tensor:
        return self.bags(prepared).values()
