"""Every quantize operator that the wheel runs on the CPU must give the same bytes and values."""

import math

import torch
from fbgemm_gpu import quantize_utils
from fbgemm_gpu.split_embedding_configs import SparseType
from support import FLOAT_TYPES, PeerTest, context, fbgemm

import c_api
from c_api import buffer, lib, view

WIDTHS = (8, 24, 32, 64, 104, 1032)  # the wheel's 2-bit rows need a multiple of 8
ODD_WIDTHS = (1, 2, 3, 7, 17, 33, 130)


class Format:
    def __init__(self, codec, width, **settings):
        codec = getattr(lib, f"TOTE_CODEC_{codec}")
        self.width = width
        self.format = c_api.struct("format", codec=codec, width=width, **settings)
        size = c_api.ffi.new("int64_t *")
        c_api.call("format_row_bytes", self.format, size)
        self.row_bytes = size[0]

    def encode(self, values):
        encoded = torch.empty(len(values), self.row_bytes, dtype=torch.uint8)
        c_api.call("quantize", context, self.format, view(values), buffer(encoded))
        return encoded

    def decode(self, encoded, dtype=torch.float32):
        values = torch.empty(len(encoded), self.width, dtype=dtype)
        c_api.call("dequantize", context, self.format, view(encoded), buffer(values))
        return values


def sample_rows(width):
    """Random rows of many scales, then rows at the edges. All are within FP16's range."""
    scales = 10 ** torch.empty(300, 1).uniform_(-4, 3)
    random = (torch.randn(300, width) + 3 * torch.randn(300, 1)) * scales
    constants = torch.tensor([0, 1, -0.1, 0.3, 1e-3, 1e-7, 2049, -65504]).outer(torch.ones(width))
    nearly_constant = constants + 1e-9 * (torch.arange(width) % 2)
    ties = []
    for top in (3, 15, 255):
        for scale in (1, 3, 0.6875, 41):
            row = torch.randint(2 * top, (width,)) / 2
            row[0], row[-1] = 0, top
            ties.append(row * scale)
    tiny = torch.rand(4, width) * torch.tensor([[1e-6], [1e-12], [1e-30], [1e-40]])
    wide = torch.linspace(-6e4, 6e4, width)[None]
    return torch.cat([random, constants, nearly_constant, torch.stack(ties), tiny, wide])


def around(values):
    """The values, and their neighbours in FP32."""
    return torch.cat([values.nextafter(values * 2), values, values.nextafter(values * 0)])


def code_of(dtype):
    return SparseType.from_dtype(dtype).as_int()


class Fused8Bit(PeerTest):
    def test_encoding(self):
        for width in self.each("width", WIDTHS + ODD_WIDTHS):
            ours, rows = Format("8BIT", width), sample_rows(width)
            halves, bfloats = rows.half(), rows.bfloat16()
            self.assert_same(ours.encode(rows), fbgemm.FloatToFused8BitRowwiseQuantized(rows))
            self.assert_same(ours.encode(halves), fbgemm.HalfToFused8BitRowwiseQuantized(halves))
            for values in (rows, halves):
                theirs = fbgemm.FloatOrHalfToFused8BitRowwiseQuantized(values)
                self.assert_same(ours.encode(values), theirs)
            theirs = fbgemm.FloatToFused8BitRowwiseQuantized(bfloats.float())
            self.assert_same(ours.encode(bfloats), theirs)

    def test_decoding(self):
        for width in self.each("width", WIDTHS + ODD_WIDTHS):
            ours = Format("8BIT", width)
            encoded = ours.encode(sample_rows(width))
            floats, halves = ours.decode(encoded), ours.decode(encoded, torch.float16)
            self.assert_same(floats, fbgemm.Fused8BitRowwiseQuantizedToFloat(encoded))
            self.assert_same(halves, fbgemm.Fused8BitRowwiseQuantizedToHalf(encoded))
            for decoded in (floats, halves):
                code = code_of(decoded.dtype)
                self.assert_same(
                    decoded, fbgemm.Fused8BitRowwiseQuantizedToFloatOrHalf(encoded, code)
                )
            # Tote's BF16 outputs round ties to even. The wheel's round them as its BF16 codec does.
            self.assert_same(ours.decode(encoded, torch.bfloat16), floats.bfloat16())
            theirs = fbgemm.Fused8BitRowwiseQuantizedToBfloat16(encoded)
            self.assert_same(Format("BF16", width).encode(floats), theirs.view(torch.uint8))

    def test_decoding_the_rows_of_tables(self):
        for width in self.each("width", WIDTHS + ODD_WIDTHS):
            ours = Format("NBIT", width, bits=8, scale_first=1)
            encoded = ours.encode(sample_rows(width))
            theirs = fbgemm.Fused8BitRowwiseQuantizedToFloatOrHalf(encoded, 0, False, False)
            self.assert_same(ours.decode(encoded), theirs)


class FusedNBit(PeerTest):
    def formats(self, **settings):
        for bits in self.each("bits", (8, 4, 2)):
            for width in self.each("width", WIDTHS):
                yield bits, Format("NBIT", width, bits=bits, **settings), sample_rows(width)

    def test_encoding(self):
        for bits, ours, rows in self.formats():
            halves = rows.half()
            theirs = fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(rows, bits)
            self.assert_same(ours.encode(rows), theirs)
            theirs = fbgemm.HalfToFusedNBitRowwiseQuantizedSBHalf(halves, bits)
            self.assert_same(ours.encode(halves), theirs)
            for values in (rows, halves):
                theirs = fbgemm.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(values, bits)
                self.assert_same(ours.encode(values), theirs)

    def test_encoding_a_scale_that_overflows(self):
        row = torch.tensor([[0, 1e6, 2e6, 3e6] * 2])
        for bits in self.each("bits", (4, 2)):
            ours = Format("NBIT", 8, bits=bits, lenient=1).encode(row)
            self.assert_same(ours, fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(row, bits))

    def test_decoding(self):
        for bits, ours, rows in self.formats():
            encoded = ours.encode(rows)
            theirs = fbgemm.FusedNBitRowwiseQuantizedSBHalfToFloat(encoded, bits)
            self.assert_same(ours.decode(encoded), theirs)
            theirs = fbgemm.FusedNBitRowwiseQuantizedSBHalfToHalf(encoded, bits)
            self.assert_same(ours.decode(encoded, torch.float16), theirs)
            for dtype in self.each("type", (torch.float32, torch.float16)):
                operator = fbgemm.FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf
                self.assert_same(
                    ours.decode(encoded, dtype), operator(encoded, bits, code_of(dtype))
                )


class SmallFloats(PeerTest):
    def test_hfp8(self):
        # The wheel cannot decode with a negative bias.
        codes = torch.arange(256, dtype=torch.uint8)[None]
        for bits, bias in self.each(
            "format", ((4, 7), (4, 15), (5, 15), (5, 31), (2, 0), (3, 1), (6, 90))
        ):
            settings = {"exponent_bits": bits, "exponent_bias": bias, "lenient": 1}
            grid = fbgemm.HFP8QuantizedToFloat(codes, bits, bias)[0]
            self.assert_same(Format("HFP8", 256, **settings).decode(codes)[0], grid)

            customary = 2.0 ** (2**bits - 2 - bias) * (2 - 2.0 ** (bits - 7))
            ties = grid[:-1] / 2 + grid[1:] / 2
            odd = torch.tensor([torch.inf, -torch.inf, torch.nan, 1e-40, 3e38])
            values = torch.cat([around(grid), around(ties), odd, torch.randn(999) * grid[64]])[None]
            for largest in self.each("largest", (0, grid[127].item(), 0.7 * customary)):
                ours = Format("HFP8", values.numel(), largest=largest, **settings)
                theirs = fbgemm.FloatToHFP8Quantized(values, bits, bias, largest or customary)
                self.assert_same(ours.encode(values), theirs)

    def test_bf16(self):
        ties = (torch.arange(0x7F7F, dtype=torch.int32) << 16 | 0x8000).view(torch.float32)
        values = torch.cat([around(ties), -ties, torch.tensor([torch.inf, torch.nan, 3.4e38])])[
            None
        ]
        ours = Format("BF16", values.numel(), lenient=1)
        theirs = fbgemm.FloatToBfloat16Quantized(values)
        self.assert_same(ours.encode(values), theirs.view(torch.uint8))
        self.assert_same(
            ours.decode(theirs.view(torch.uint8)), fbgemm.Bfloat16QuantizedToFloat(theirs)
        )


def is_near_threshold(rows, group, rounding):
    """For each MX4 group: is its largest magnitude about where its exponent steps up?

    The wheel takes a logarithm in FP32, whose rounding decides these either way.
    """
    padded = torch.nn.functional.pad(rows.double(), (0, -rows.shape[1] % group))
    logarithm = padded.reshape(-1, group).abs().amax(1).log2()
    steps = logarithm - math.log2({"even": 1.75, "nearest": math.sqrt(2)}.get(rounding, 1))
    return ((steps - steps.round()).abs() < 2**-16) & (logarithm.frac() != 0)


class Mx4(PeerTest):
    def check(self, rows, group=32, rounding="even"):
        mode = getattr(lib, f"TOTE_MX_{rounding.upper()}")
        ours = Format("MX4", rows.shape[1], group=group, rounding=mode)
        mode = quantize_utils.RoundingMode[rounding]
        theirs = quantize_utils.fp32_to_mx4(rows.float(), group, rounding_mode=mode)
        clear = ~is_near_threshold(rows, group, rounding)
        self.assertGreater(clear.float().mean(), 0.9)
        groups = (-1, group // 2 + 1)
        self.assert_same(ours.encode(rows).view(groups)[clear], theirs.view(groups)[clear])
        decoded = quantize_utils.mx4_to_fp32(theirs, group)
        self.assert_same(ours.decode(theirs), decoded[:, : rows.shape[1]])

    def test_widths_groups_and_types(self):
        for width in self.each("width", WIDTHS + ODD_WIDTHS):
            for group, dtype in zip(self.each("group", (32, 16, 64)), FLOAT_TYPES, strict=True):
                self.check(sample_rows(width).to(dtype), group)

    def test_ties(self):
        ties = around(torch.tensor([0, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5]))
        row = torch.cat([ties, -ties, torch.full((16,), 6.5)])
        exponents = torch.tensor([-130, -127, -126, -20, 0, 124, 125], dtype=torch.float64)
        self.check((2**exponents).outer(row.double()).float(), 64)

    def test_rounding_modes(self):
        edges = torch.tensor([1, 1.001, 1.414, 1.415, 1.5, 1.749, 1.75, 1.751, 1.999])
        largest = torch.cat([edges * 2.0**exponent for exponent in (-126, -30, 0, 9, 126)])
        rows = torch.cat([largest.outer(torch.linspace(-1, 1, 32)), sample_rows(32)])
        for rounding in self.each("rounding", ("even", "floor", "ceil", "nearest")):
            self.check(rows, rounding=rounding)

    def test_stochastic_rounding_goes_up_as_often(self):
        ours = Format("MX4", 32, rounding=lib.TOTE_MX_STOCHASTIC)
        mode = quantize_utils.RoundingMode.stochastic
        for value in self.each("value", (1.4, 1.6, 1.9)):
            rows = torch.full((10000, 32), value)
            both = ours.encode(rows), quantize_utils.fp32_to_mx4(rows, rounding_mode=mode)
            self.assert_close(*(encoded[:, -1].double().mean() for encoded in both), 0, 0.03)
