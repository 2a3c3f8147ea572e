"""Tables quantized by either library must give the same lookups in the other."""

import itertools

import torch
from fbgemm_gpu.split_embedding_configs import FP8QuantizationConfig, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation, PoolingMode
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (
    IntNBitTableBatchedEmbeddingBagsCodegen,
)
from support import FLOAT_TYPES, PeerTest, context, fbgemm

import c_api
from c_api import buffer, lib, view

TYPES = ("FP32", "FP16", "FP8", "INT8", "INT4", "INT2")
ROWS, IDS, SAMPLES = 50, 200, 20


def their_rows(values, kind, fp8):
    """As TorchRec makes them: the scale and bias move to the front."""
    if kind == "FP8":
        largest = FP8QuantizationConfig(*fp8).get("max_position")
        return fbgemm.FloatToHFP8Quantized(values, *fp8, largest)
    if kind.startswith("INT"):
        return fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(values, int(kind[3])).roll(4, 1)
    return values.to(SparseType[kind].as_dtype()).view(torch.uint8)


class Pair:
    """The same tables in both libraries. Tote reads the very memory of the wheel's module."""

    def __init__(
        self,
        test,
        kinds,
        widths,
        pooling="SUM",
        output=torch.float32,
        alignment=1,
        remap="NONE",
        fp8=(4, 7),
    ):
        self.kinds, self.widths, self.output, self.fp8 = kinds, widths, output, fp8
        self.pooled, self.id_count = pooling != "NONE", ROWS if remap == "NONE" else IDS
        ids = [] if remap == "NONE" else [torch.randperm(IDS)[:ROWS] for _ in kinds]
        rows = torch.arange(ROWS, dtype=torch.int32)
        self.module = IntNBitTableBatchedEmbeddingBagsCodegen(
            [
                ("", ROWS, width, SparseType[kind], EmbeddingLocation.HOST)
                for kind, width in zip(kinds, widths, strict=True)
            ],
            index_remapping=[
                torch.full((IDS,), -1, dtype=torch.int32).scatter(0, kept, rows) for kept in ids
            ]
            or None,
            use_array_for_index_remapping=remap != "HASH",
            pooling_mode=PoolingMode[pooling],
            output_dtype=SparseType.from_dtype(output),
            row_alignment=alignment,
            fp8_exponent_bits=fp8[0],
            fp8_exponent_bias=fp8[1],
            device="cpu",
        )
        self.module.initialize_weights()
        self._create_embedding(pooling, alignment, remap)
        test.addCleanup(lib.tote_embedding_destroy, self.embedding)
        info = c_api.describe("embedding_describe", "embedding_info", self.embedding)
        self._remap = torch.zeros(info.remap_bytes, dtype=torch.uint8)
        weights, remap = c_api.array(self.module.weights_host), c_api.array(self._remap)
        self.target = (
            context,
            self.embedding,
            c_api.struct("tables", weights=weights, remap=remap),
        )
        for table, kept in enumerate(ids):
            c_api.call("tables_set_ids", *self.target, table, kept.tolist(), ROWS)

    def _create_embedding(self, pooling, alignment, remap):
        tables = c_api.ffi.new("tote_table_options[]", len(self.kinds))
        for table, kind, width in zip(tables, self.kinds, self.widths, strict=True):
            table.struct_size = c_api.ffi.sizeof(table)
            table.rows, table.width, table.type = ROWS, width, getattr(lib, f"TOTE_{kind}")
            if kind == "FP8":
                table.exponent_bits, table.exponent_bias = self.fp8
            if remap != "NONE":
                table.remap, table.id_count = getattr(lib, f"TOTE_REMAP_{remap}"), IDS
        options = c_api.struct(
            "embedding_options",
            tables=tables,
            table_count=len(tables),
            pooling=getattr(lib, f"TOTE_POOL_{pooling}"),
            row_alignment=alignment,
        )
        embedding = c_api.ffi.new("tote_embedding **")
        c_api.call("embedding_create", context, options, embedding)
        self.embedding = embedding[0]

    def fill_by_tote(self, tables):
        self.module.weights_host.zero_()
        for table, values in enumerate(tables):
            c_api.call("tables_write", *self.target, table, 0, c_api.ffi.NULL, view(values))

    def fill_by_wheel(self, tables):
        self.module.weights_host.zero_()
        stored = self.module.split_embedding_weights(split_scale_shifts=False)
        for (rows, _), values, kind in zip(stored, tables, self.kinds, strict=True):
            encoded = their_rows(values, kind, self.fp8)
            rows[:, : encoded.shape[1]] = encoded

    def look_up(self, weighted):
        """Tote's output and the wheel's, for one random batch."""
        lengths = torch.randint(6, (len(self.kinds) * SAMPLES,))
        offsets = torch.cat([torch.zeros(1), lengths.cumsum(0)]).int()
        arrays = {"ids": torch.randint(self.id_count, (offsets[-1],)).int(), "offsets": offsets}
        if weighted:
            arrays["weights"] = torch.randn(offsets[-1])
        theirs = self.module(*arrays.values())
        ours = torch.empty_like(theirs)
        batch = c_api.struct("batch", **{name: c_api.array(a) for name, a in arrays.items()})
        c_api.call("embedding_forward", *self.target, batch, buffer(ours))
        return ours, theirs


class Lookup(PeerTest):
    def check(self, kinds, widths, **settings):
        pair = Pair(self, kinds, widths, **settings)
        tables = [torch.randn(ROWS, width) for width in widths]
        stored = []
        for fill in (pair.fill_by_tote, pair.fill_by_wheel):
            fill(tables)
            stored.append(pair.module.weights_host.clone())
            for weighted in {False, pair.pooled}:
                # Sums are made in different orders, so the last bit of the output may differ.
                self.assert_close(*pair.look_up(weighted), torch.finfo(pair.output).eps, 1e-5)
        self.assert_same(*stored)

    def test_every_type_in_one_call(self):
        choices = itertools.product(("SUM", "MEAN"), FLOAT_TYPES, (1, 16))
        for pooling, output, alignment in self.each("settings", choices):
            widths = (8 * torch.randint(1, 40, (len(TYPES),))).tolist()
            self.check(TYPES, widths, pooling=pooling, output=output, alignment=alignment)

    def test_no_pooling(self):
        for output in self.each("output", FLOAT_TYPES):
            self.check(TYPES, [48] * len(TYPES), pooling="NONE", output=output)

    def test_fp8_settings(self):
        for fp8 in self.each("fp8", ((5, 15), (4, 11), (3, 3))):
            self.check(("FP8", "FP8"), (16, 100), fp8=fp8)

    def test_pruned_tables(self):
        # The wheel's FP8 lookup stops at the first pruned id of a bag, so it is no guide there.
        kinds = [kind for kind in TYPES if kind != "FP8"]
        choices = itertools.product(("ARRAY", "HASH"), ("SUM", "MEAN", "NONE"))
        for remap, pooling in self.each("settings", choices):
            self.check(kinds, [32] * len(kinds), pooling=pooling, remap=remap)
