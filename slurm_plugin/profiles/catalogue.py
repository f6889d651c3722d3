"""Common GPUs, and the names that sites give them.

Peak rates are the makers' dense figures. `speed` is typical training throughput, a V100 being 1.
It is measured for the K80 and P100 against the V100 (Gavel's profiles), and for the A100, L40S, H200 and
MI325 against the H100 (milabench). No measurement joins those two groups: that an A100 is 2.2 V100s is an
estimate, and so is the speed of every other card.
"""

import re
from typing import NamedTuple

from slurm_plugin.model.cluster import GpuType


class Card(NamedTuple):
    name: str
    sizes_gib: tuple[int, ...]  # as sold, smallest first
    speed: float
    tflops_fp32: float
    tflops_16bit: float
    tflops_fp8: float | None
    memory_gb_s: float
    link_gb_s: float  # one way, to the other GPUs of its node
    has_bf16: bool = True
    usable_memory: float = 0.99  # less on cards whose error correction is kept in the same memory

    @property
    def memory_gib(self) -> int:
        return self.sizes_gib[0]


_PCIE3, _PCIE4, _PCIE5, _ECC = 12, 24, 48, 0.93

# A name that leaves the form open means the first that is listed: `h100` is the SXM board.
CARDS = (
    Card("k80", (12,), 0.28, 4.4, 4.4, None, 240, _PCIE3, False, _ECC),
    Card("m40", (12, 24), 0.4, 6.8, 6.8, None, 288, _PCIE3, False, _ECC),
    Card("p40", (24,), 0.6, 12, 12, None, 346, _PCIE3, False, _ECC),
    Card("p100", (12, 16), 0.8, 9.3, 18.7, None, 732, _PCIE3, False),
    Card("v100", (16, 32), 1.0, 15.7, 125, None, 900, 150, False),
    Card("v100 pcie", (16, 32), 0.95, 14, 112, None, 900, _PCIE3, False),
    Card("v100s", (32,), 1.1, 16.4, 130, None, 1134, _PCIE3, False),
    Card("t4", (16,), 0.4, 8.1, 65, None, 320, _PCIE3, False, _ECC),
    Card("a2", (16,), 0.25, 4.5, 18, None, 200, _PCIE3, True, _ECC),
    Card("a10", (24,), 1.0, 31.2, 125, None, 600, _PCIE4, True, _ECC),
    Card("a10g", (24,), 1.0, 35, 70, None, 600, _PCIE4, True, _ECC),
    Card("a16", (16,), 0.25, 4.5, 18, None, 200, _PCIE3, True, _ECC),
    Card("a30", (24,), 1.2, 10.3, 165, None, 933, _PCIE4),
    Card("a40", (48,), 1.2, 37.4, 150, None, 696, _PCIE4, True, _ECC),
    Card("a100", (40, 80), 2.2, 19.5, 312, None, 1555, 300),
    Card("a100 pcie", (40, 80), 2.0, 19.5, 312, None, 1555, _PCIE4),
    Card("a800", (40, 80), 2.2, 19.5, 312, None, 1555, 200),
    Card("l4", (24,), 0.7, 30.3, 121, 242, 300, _PCIE4, True, _ECC),
    Card("l40", (48,), 1.7, 90.5, 181, 362, 864, _PCIE4, True, _ECC),
    Card("l40s", (48,), 2.0, 91.6, 362, 733, 864, _PCIE4, True, _ECC),
    Card("h20", (96, 141), 1.9, 44, 148, 296, 4000, 450),
    Card("h100", (80, 94, 96), 4.6, 67, 989, 1979, 3350, 450),
    Card("h100 pcie", (80,), 3.4, 51, 756, 1513, 2000, _PCIE5),
    Card("h100 nvl", (94,), 4.2, 60, 835, 1671, 3900, _PCIE5),
    Card("h800", (80,), 4.6, 67, 989, 1979, 3350, 200),
    Card("h200", (141,), 4.9, 67, 989, 1979, 4800, 450),
    Card("h200 nvl", (141,), 4.5, 60, 835, 1671, 4800, _PCIE5),
    Card("gh200", (96, 144), 4.9, 67, 989, 1979, 4000, 450),
    Card("b200", (180,), 8.5, 75, 2250, 4500, 7700, 900),
    Card("gb200", (186,), 9.0, 80, 2500, 5000, 8000, 900),
    Card("gtx 1080", (8,), 0.45, 8.9, 8.9, None, 320, _PCIE3, False),
    Card("gtx 1080 ti", (11,), 0.6, 11.3, 11.3, None, 484, _PCIE3, False),
    Card("titan x", (12,), 0.4, 6.7, 6.7, None, 336, _PCIE3, False),
    Card("titan xp", (12,), 0.65, 12.1, 12.1, None, 548, _PCIE3, False),
    Card("titan v", (12,), 0.85, 14.9, 110, None, 653, _PCIE3, False),
    Card("titan rtx", (24,), 0.95, 16.3, 130, None, 672, _PCIE3, False),
    Card("rtx 2080", (8,), 0.55, 10.1, 40, None, 448, _PCIE3, False),
    Card("rtx 2080 ti", (11,), 0.75, 13.4, 54, None, 616, _PCIE3, False),
    Card("rtx 3080", (10, 12), 1.0, 29.8, 60, None, 760, _PCIE4),
    Card("rtx 3090", (24,), 1.25, 35.6, 71, None, 936, _PCIE4),
    Card("rtx 4080", (16,), 1.4, 48.7, 97, 195, 717, _PCIE4),
    Card("rtx 4090", (24,), 2.0, 82.6, 165, 330, 1008, _PCIE4),
    Card("rtx 5090", (32,), 2.8, 105, 210, 419, 1792, _PCIE5),
    Card("rtx 5000", (16,), 0.65, 11.2, 89, None, 448, _PCIE3, False),
    Card("rtx 6000", (24,), 0.9, 16.3, 130, None, 672, _PCIE3, False),
    Card("rtx 8000", (48,), 0.9, 16.3, 130, None, 672, _PCIE3, False),
    Card("rtx a4000", (16,), 0.75, 19.2, 77, None, 448, _PCIE4),
    Card("rtx a4500", (20,), 0.95, 23.7, 95, None, 640, _PCIE4),
    Card("rtx a5000", (24,), 1.1, 27.8, 111, None, 768, _PCIE4),
    Card("rtx a6000", (48,), 1.35, 38.7, 155, None, 768, _PCIE4),
    Card("rtx 4000 ada", (20,), 0.8, 26.7, 107, 214, 360, _PCIE4),
    Card("rtx 5000 ada", (32,), 1.5, 65.3, 261, 522, 576, _PCIE4),
    Card("rtx 6000 ada", (48,), 2.0, 91.1, 364, 729, 960, _PCIE4),
    Card("rtx pro 6000", (96,), 3.6, 120, 500, 1000, 1600, _PCIE5),
    Card("mi100", (32,), 1.0, 23.1, 92, None, 1229, _PCIE4),
    Card("mi210", (64,), 1.4, 22.6, 181, None, 1638, _PCIE4),
    Card("mi250", (64,), 1.45, 22.6, 181, None, 1638, 100),  # each of its two dies is a GPU to Slurm
    Card("mi250x", (64,), 1.5, 23.9, 191, None, 1638, 100),
    Card("mi300a", (128,), 2.6, 123, 981, 1961, 5300, 192),
    Card("mi300x", (192,), 3.2, 163, 1307, 2615, 5300, 448),
    Card("mi325", (256,), 3.3, 163, 1307, 2615, 6000, 448),
)

_MEMORY_GB_S_BY_SIZE = {("a100", 80): 2039, ("a100 pcie", 80): 1935, ("a800", 80): 2039, ("gh200", 144): 4900}
_FORMS = frozenset({"pcie", "nvl"})
_BRANDS = re.compile(r"nvidia|tesla|geforce|quadro|instinct|amd|gtx|(?<!titan )rtx")
_SLICE = re.compile(r"(?<!\d)([1-7])g[._-]?(\d{1,3})gb")


def find_card(type_name: str) -> Card | None:
    """The card behind a site's type name, with one size: the named one, or else the smallest."""
    name = type_name.lower()
    if piece := _SLICE.search(name):
        return _slice(name, piece)
    words = _words(name)
    matches = [card for card in CARDS if _is_named(card, words)]
    if not matches:
        return None
    card = max(matches, key=lambda card: (len(_words(card.name)), " " not in card.name))
    size_gib = next((size for size in card.sizes_gib if str(size) in words), card.memory_gib)
    memory_gb_s = _MEMORY_GB_S_BY_SIZE.get((card.name, size_gib), card.memory_gb_s)
    return card._replace(sizes_gib=(size_gib,), memory_gb_s=memory_gb_s)


def describe(type_name: str) -> GpuType:
    piece = _SLICE.search(type_name.lower())
    if card := find_card(type_name):
        return GpuType(type_name, card.speed, card.memory_gib * 1024, is_slice=piece is not None)
    return GpuType(type_name, memory_mib=int(piece[2]) * 1024 if piece else None, is_slice=piece is not None)


def _words(name: str) -> list[str]:
    """Runs of letters and of digits, so that `a10` is no part of `a100`."""
    spaced = re.sub(r"titan[^a-z0-9]*", "titan ", name)
    return re.findall(r"[a-z]+|[0-9]+", _BRANDS.sub(" ", spaced))


def _is_named(card: Card, words: list[str]) -> bool:
    wanted = _words(card.name)
    if wanted[-1] in _FORMS and wanted.pop() not in words:
        return False
    # A bare number counts only at the front: a P6000 is no RTX 6000.
    starts = [0] if wanted[0].isdigit() else range(len(words))
    return any(words[start : start + len(wanted)] == wanted for start in starts)


def _slice(name: str, piece: re.Match[str]) -> Card | None:
    """A MIG slice. One that names no card is taken to be cut from the slowest card that offers its size."""
    parts, size_gib = int(piece[1]), int(piece[2])
    rest = name.replace(piece[0], " ")
    unnamed = "a30" if size_gib == 6 * parts else "a100"
    whole = find_card(unnamed if _words(rest) in ([], ["mig"]) else rest)
    if whole is None:
        return None
    share = min(1.0, parts / (4 if whole.name in ("a30", "rtx pro 6000") else 7))
    return whole._replace(
        name=f"{whole.name} {parts}g.{size_gib}gb",
        sizes_gib=(size_gib,),
        speed=round(whole.speed * share, 2),
        tflops_fp32=whole.tflops_fp32 * share,
        tflops_16bit=whole.tflops_16bit * share,
        tflops_fp8=whole.tflops_fp8 and whole.tflops_fp8 * share,
        memory_gb_s=whole.memory_gb_s * share,
        link_gb_s=_PCIE3,
        usable_memory=0.95,
    )
