"""Lists every row of bench/compare, but for those of the sweep."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from comparison.method import Sampling
from comparison.row import Layer, Row
from comparison.shapes import CRITEO, MIXED, MLPERF, SKEW, Shape, Table, draw_shape
from comparison.tasks import (
    DenseGradient,
    Dlrm,
    Keyed,
    Lookup,
    Operator,
    Quantize,
    TorchrecExample,
    inference,
)
from operator_cases.case import Size
from operator_cases.rarer import DRAWS, WITH_GRADIENTS
from operator_cases.table import OPERATORS

_AVX2 = {
    "TOTE_ISA": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
_HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}
# Small chunks in malloc's caches keep a freed output from being reused, and a new one costs the
# peer as much again in page faults.
_REUSE = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}

_DEFAULT, _SKEWED = Shape(), Shape(exponent=SKEW)
_FORWARD, _STEP, _INT4 = Lookup(_DEFAULT, step=False), Lookup(_DEFAULT), inference(_DEFAULT)

_TRAINING = [
    Row("default-forward", "default, forward", _FORWARD),
    Row("default-step", "default, step", _STEP),
    Row("huge-forward", "default, peer on huge pages, forward", _FORWARD, _HUGE_PAGES),
    Row("huge-step", "default, peer on huge pages, step", _STEP, _HUGE_PAGES),
    Row("avx2-forward", "default, both held to AVX2, forward", _FORWARD, _AVX2),
    Row("avx2-step", "default, both held to AVX2, step", _STEP, _AVX2),
    Row("skewed-forward", "skewed, forward", Lookup(_SKEWED, step=False)),
    Row("skewed-step", "skewed, step", Lookup(_SKEWED)),
    Row("avx2-skewed-step", "skewed, both held to AVX2, step", Lookup(_SKEWED), _AVX2),
    Row(
        "one-id-step",
        "one skewed id a bag, 26 tables 64 wide, batch 4,096, step",
        Lookup(Shape([Table(100_000, 64, 1)] * 26, 4096, SKEW)),
    ),
    Row(
        "small-tables-step",
        "300 tables of 1,000 x 32, 3 ids a bag, batch 256, step",
        Lookup(Shape([Table(1000, 32, 3)] * 300, 256)),
    ),
    *(
        Row(
            f"wide-{width}-step",
            f"skewed, 8 tables of 40,000 x {width:,}, step",
            Lookup(Shape([Table(40_000, width, 20)] * 8, exponent=SKEW)),
        )
        for width in (512, 1024)
    ),
    Row("sgd-step", "SGD, step", replace(_STEP, optimizer="sgd")),
    Row("fp16-step", "FP16 tables, stochastic rounding, step", replace(_STEP, table_type="fp16")),
    Row("adam-step", "Adam, step", replace(_STEP, optimizer="adam")),
    Row(
        "mixed-step",
        "mixed widths, weighted, mean, ragged bags, step",
        Lookup(Shape(MIXED, ragged=True, weighted=True), pooling="mean"),
    ),
    Row("unpooled-step", "no pooling, step", replace(_STEP, pooling="none")),
    Row(
        "one-table-step",
        "one table of 10 million rows, batch 16,384, step",
        Lookup(Shape([Table(10_000_000, 128, 20)], 16_384)),
    ),
    Row(
        "mlperf-step",
        "MLPerf DLRM-DCNv2 capped at 1M rows, Adagrad, batch 2,048, step",
        Lookup(Shape(MLPERF, 2048), optimizer="adagrad"),
    ),
    Row(
        "criteo-step",
        "Criteo Kaggle, skewed, batch 2,048, step",
        Lookup(Shape(CRITEO, 2048, exponent=SKEW)),
    ),
]
_STEPPED = [row for row in _TRAINING if row.name in ("default-step", "skewed-step", "criteo-step")]

_COMPAT_ONLY = [
    Row(
        "compat-batch32-step",
        "batch 32, 8 tables, step",
        Lookup(Shape(_DEFAULT.tables[:8], 32)),
        sampling=Sampling(20),
        layer="compat",
    ),
    Row(
        "compat-dense-step",
        "the dense module, 16 tables of 2,000 x 64, forward and backward",
        DenseGradient(Shape([Table(2000, 64, 20)] * 16)),
        sampling=Sampling(5),
        layer="compat",
    ),
    Row(
        "torchrec-example",
        "the TorchRec example in two processes, 10,240 samples",
        TorchrecExample(),
        threads=1,
        layer="compat",
    ),
]

_DLRM = [
    Row(
        f"dlrm-{size}{suffix}",
        f"batch {size:,}, {title}",
        Dlrm(Shape(CRITEO, size, exponent=SKEW), ranks),
        # No other row has these variables, so none runs in a worker that still holds the models.
        _HUGE_PAGES | {"GLOO_SOCKET_IFNAME": "lo"},
        threads=0 if ranks == 1 else 1,
        layer="torch",
        peer_variants=False,
        peers=("pytorch", "fbgemm-1.9"),
    )
    for suffix, title, ranks in (("", "one process", 1), ("-two", "two processes", 2))
    for size in (128, 2048)
]
_DLRM += [
    replace(row, name=f"compat-{row.name}", layer="compat", has_limit=False, peers=("fbgemm-1.9",))
    for row in _DLRM
]

_INFERENCE = [
    Row("int4-uniform", "INT4, uniform", _INT4),
    Row("int4-skewed", "INT4, skewed", inference(_SKEWED)),
    Row("int8-uniform", "INT8", inference(_DEFAULT, "int8")),
    Row("int2-uniform", "INT2", inference(_DEFAULT, "int2")),
    Row("fp8-uniform", "FP8", inference(_DEFAULT, "fp8")),
    Row("fp16-uniform", "FP16", inference(_DEFAULT, "fp16")),
    Row("avx2-int4", "INT4, both on one thread and held to AVX2", _INT4, _AVX2, threads=1),
    Row("avx2-int8", "INT8, both held to AVX2", inference(_DEFAULT, "int8"), _AVX2),
    Row("int4-array", "INT4, half pruned, array remap", replace(_INT4, remap="array")),
    Row("int4-hash", "INT4, half pruned, hash remap", replace(_INT4, remap="hash")),
    *(
        Row(
            f"int4-batch{size}-{name}",
            f"INT4, batch {size}, {title}",
            inference(Shape(batch_size=size)),
            sampling=Sampling(200, percentile),
            fbgemm_variants=({}, {"FBGEMM_TBE_MAX_NUM_THREADS": "1"}),
        )
        for size in (1, 16)
        for name, title, percentile in (("median", "median", 50), ("p99", "99th percentile", 99))
    ),
]

_QUANTIZE = [
    Row("quantize-8", "FP32 to 8 bits, 1 million x 128", Quantize(8), _REUSE),
    Row("dequantize-8", "8 bits to FP32, 1 million x 128", Quantize(8, decode=True), _REUSE),
    Row("quantize-4", "FP32 to 4 bits, 1 million x 128", Quantize(4), _REUSE),
    Row("dequantize-4", "4 bits to FP32, 1 million x 128", Quantize(4, decode=True), _REUSE),
    Row("avx2-quantize-8", "FP32 to 8 bits, both held to AVX2", Quantize(8), _REUSE | _AVX2),
    Row("avx2-quantize-4", "FP32 to 4 bits, both held to AVX2", Quantize(4), _REUSE | _AVX2),
]


def _drawn_rows(count: int, seed: int) -> list[Row]:
    """Draws steps and quantized lookups of all kinds, on shapes that no kernel was tuned for."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        shape = draw_shape(draw)
        if number % 3 == 2:
            task = inference(shape, draw.choice(["int8", "int4", "int2"]))
        else:
            kinds: list[Any] = [draw.choice(["fp32", "fp32", "fp16"])]
            kinds += [draw.choice(["sgd", "adagrad", "rowwise_adagrad", "rowwise_adagrad"])]
            task = Lookup(shape, table_type=kinds[0], optimizer=kinds[1])
        what = f"{task.table_type} {task.optimizer if task.step else 'lookup'}"
        rows.append(Row(f"drawn-{number}", f"{what}: {shape}", task))
    rows += _through(rows, "torch", "compat")
    names = {"c": "the C API", "torch": "tote.torch", "compat": "tote.compat"}
    return [replace(row, series=f"Drawn shapes through {names[row.layer]}") for row in rows]


_LARGE = Shape([Table(1_000_000, 128, 20)] * 8, 2048)  # It has the default's lookups.
_KEYED = {
    "known": ("ids known", Keyed(_DEFAULT)),
    "new": ("5% new ids, with eviction", Keyed(_DEFAULT, 0.05)),
    "strided": ("5% new ids, multiples of 2^40", Keyed(_DEFAULT, 0.05, "strided")),
    "consecutive": ("5% new ids, consecutive", Keyed(_DEFAULT, 0.05, "consecutive")),
    "large-known": ("8 tables of 1 million rows, batch 2,048, ids known", Keyed(_LARGE)),
    "large-new": ("8 tables of 1 million rows, batch 2,048, 5% new ids", Keyed(_LARGE, 0.05)),
}
_MCH = {
    "known": _KEYED["known"],
    "new": _KEYED["new"],
    "at-once": (
        "5% new ids, which both sides admit in every step",
        Keyed(_DEFAULT, 0.05, mch_admits_at_once=True),
    ),
}


def _keyed_rows(prefix: str, tasks: Mapping[str, tuple[str, Keyed]], *peers: str) -> list[Row]:
    return [Row(f"{prefix}-{name}", *x, layer="torch", peers=peers) for name, x in tasks.items()]


# The wheel has a gradient for these on the CPU.
_DIFFERENTIABLE = (
    *("index_select_dim0", "group_index_select_dim0", "batch_index_select_dim0"),
    *("permute_pooled_embs", "permute_multi_embedding"),
    *("jagged_index_select_2d_forward_v2", "jagged_to_padded_dense", "jagged_2d_to_dense"),
    *("pack_segments", "dense_to_jagged", "batched_dense_vec_jagged_2d_mul"),
    *(name for name in OPERATORS if "elementwise" in name),
    *WITH_GRADIENTS,
)
_NOT_IN_1_8 = ("emb_inplace_update", "pruned_array_lookup_from_row_idx")


def _operator_rows(label: str, series: str, size: Size) -> list[Row]:
    """Leaves out the peers' variants, which only choose among kernels for embedding tables."""
    settings: dict[str, Any] = {"layer": "compat", "peer_variants": False, "series": series}
    tasks = {name: Operator(name, size) for name in OPERATORS | DRAWS}
    tasks |= {f"{name}-gradient": Operator(name, size, gradient=True) for name in _DIFFERENTIABLE}
    rows = [Row(f"op-{name}-{label}", name, task, **settings) for name, task in tasks.items()]
    return [replace(x, peers=("fbgemm-1.9",)) if x.title in _NOT_IN_1_8 else x for x in rows]


def _through(rows: Sequence[Row], *layers: Layer) -> list[Row]:
    return [replace(row, name=f"{x}-{row.name}", layer=x) for x in layers for row in rows]


_OPERATOR_SERIES = {
    "Operators at training sizes": ("training", Size(32, batch=512, bag=20, width=128, ranks=8)),
    "Tiny operator calls": ("tiny", Size(4, batch=8, bag=2, width=16, ranks=2)),
}
GROUPS = {
    "Training": [
        *_TRAINING,
        *_through(_TRAINING, "torch", "compat"),
        *_through(_STEPPED, "optim", "clipped"),
        *_COMPAT_ONLY,
    ],
    "A whole DLRM, in samples a second": _DLRM,
    "Quantized lookup": [*_INFERENCE, *_through(_INFERENCE, "torch", "compat")],
    "Drawn shapes": _drawn_rows(18, seed=7),
    "Quantizing": _QUANTIZE,
    "Keyed step, beside the static one": _keyed_rows("keyed", _KEYED, "static"),
    "Keyed step, against MCH": _keyed_rows("mch", _MCH, "fbgemm-1.8", "fbgemm-1.9"),
    **{title: _operator_rows(x, title, size) for title, (x, size) in _OPERATOR_SERIES.items()},
}
ROWS = {row.name: row for group in GROUPS.values() for row in group}
