"""Parses the kinds of argument that the command lines share."""

import argparse


def whole(text: str, least: int = 0) -> int:
    if not text.isdecimal() or not least <= int(text) < 2**31:
        wanted = f"a whole number from {least} to {2**31 - 1}"
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
    return int(text)


def positive(text: str) -> int:
    return whole(text, 1)
