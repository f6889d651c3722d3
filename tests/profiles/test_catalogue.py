import pytest

from slurm_plugin.model.cluster import GpuType
from slurm_plugin.profiles.catalogue import CARDS, describe, find_card


@pytest.mark.parametrize(
    ("type_name", "card", "memory_gib"),
    [
        ("a100", "a100", 40),
        ("A100-SXM4-80GB", "a100", 80),
        ("a100_80", "a100", 80),
        ("nvidia_a100_80gb_pcie", "a100 pcie", 80),
        ("tesla_v100", "v100", 16),
        ("teslaV100", "v100", 16),
        ("v100m32", "v100", 32),
        ("Tesla_V100S-PCIE-32GB", "v100s", 32),
        ("rtx_a6000", "rtx a6000", 48),
        ("a6000", "rtx a6000", 48),
        ("quadro_rtx_6000", "rtx 6000", 24),
        ("nvidia_rtx_6000_ada_generation", "rtx 6000 ada", 48),
        ("rtx_pro_6000_blackwell", "rtx pro 6000", 96),
        ("2080ti", "rtx 2080 ti", 11),
        ("titanrtx", "titan rtx", 24),
        ("a10", "a10", 24),
        ("a10g", "a10g", 24),
        ("l4", "l4", 24),
        ("l40s", "l40s", 48),
        ("nvidia_h100_80gb_hbm3", "h100", 80),
        ("gh200-96", "gh200", 96),
        ("h200", "h200", 141),
        ("amd_instinct_mi325x", "mi325", 256),
        ("a100_3", "a100", 40),
    ],
)
def test_a_sites_name_finds_its_card_and_the_smaller_size_when_in_doubt(type_name, card, memory_gib):
    assert find_card(type_name).name == card
    assert describe(type_name).memory_mib == memory_gib * 1024


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.name)
def test_every_card_is_found_by_its_own_name(card):
    assert find_card(card.name.replace(" ", "_")).name == card.name


@pytest.mark.parametrize("type_name", ["g2", "", "p6000", "a1000", "gpu"])
def test_an_unknown_model_has_no_speed_and_no_memory(type_name):
    assert describe(type_name) == GpuType(type_name)


@pytest.mark.parametrize(
    ("type_name", "whole", "share", "memory_gib"),
    [
        ("nvidia_h100_pcie_3g.40gb", "h100_pcie", 3 / 7, 40),
        ("2g.20gb", "a100", 2 / 7, 20),
        ("1g.6gb", "a30", 1 / 4, 6),
    ],
)
def test_a_slice_has_its_own_memory_and_its_part_of_the_speed(type_name, whole, share, memory_gib):
    piece = describe(type_name)
    assert (piece.is_slice, piece.memory_mib) == (True, memory_gib * 1024)
    assert piece.speed == pytest.approx(describe(whole).speed * share, abs=0.01)


def test_a_slice_of_an_unknown_card_keeps_its_memory():
    assert describe("z9_1g.10gb") == GpuType("z9_1g.10gb", None, 10240, is_slice=True)
