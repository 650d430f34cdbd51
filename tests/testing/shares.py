"""Seeded shares of the conformance cases, for tests that cannot afford them all."""

import zlib

from backend_core.testing.cases import all_cases, core_cases


def drawn(cases, share):
    """A case is in or out by its name alone, so adding others changes nothing."""
    return [case for case in cases if zlib.crc32(case.name.encode()) < share * 2**32]


def systematic_share(share):
    """Of the cases that repeat the core ones in other types, sizes and pairs."""
    return drawn(all_cases()[len(core_cases()) :], share)
