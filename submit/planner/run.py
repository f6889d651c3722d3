"""A training run: what is trained, on what, and in which layout."""

from dataclasses import dataclass
from functools import cached_property

from slurm_plugin.profiles.catalogue import Card

PRECISIONS = ("bf16", "fp16", "fp32", "fp8")
ATTENTION_KERNELS = ("flash", "flash1", "flash2", "fused_softmax", "eager")
RECOMPUTATIONS = ("none", "selective", "selective_op", "full")


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    ffn: int
    vocab: int
    gated_mlp: bool = True
    tied_embeddings: bool = False
    head_size: int | None = None  # where it is not hidden / heads
    unfused_gelu: bool = False  # Transformers' "gelu_new", which is written as separate operations

    @cached_property
    def query_width(self) -> int:
        return self.heads * self.head_size if self.head_size else self.hidden

    @cached_property
    def attention_width(self) -> float:
        """Of the queries, keys, values and the attention's output together."""
        return 2 * self.query_width * (1 + self.kv_heads / self.heads)

    @cached_property
    def layer_parameters(self) -> float:
        return self.hidden * (self.attention_width + (3 if self.gated_mlp else 2) * self.ffn)

    @cached_property
    def embedding_parameters(self) -> int:
        return self.vocab * self.hidden

    @cached_property
    def parameters(self) -> float:
        embeddings = 1 if self.tied_embeddings else 2
        return self.layers * self.layer_parameters + embeddings * self.embedding_parameters


@dataclass(frozen=True)
class Training:
    """What the user has decided. The planner changes none of it."""

    shape: Shape
    sequence: int
    global_batch: int
    precision: str = "bf16"
    attention: str = "flash"
    fused_norm: bool = False
    lora_rank: int | None = None

    @cached_property
    def value_bytes(self) -> int:
        return 4 if self.precision == "fp32" else 2

    @cached_property
    def trained_share(self) -> float:
        """Trained parameters over all parameters. LoRA is taken to adapt every linear layer of the blocks."""
        if self.lora_rank is None:
            return 1.0
        shape = self.shape
        mlp_widths = (3 if shape.gated_mlp else 2) * (shape.hidden + shape.ffn)
        widths = 4 * shape.hidden + shape.attention_width + mlp_widths
        return shape.layers * self.lora_rank * widths / shape.parameters


@dataclass(frozen=True, slots=True)
class Hardware:
    card: Card
    gpus: int
    gpus_per_node: int
    network_gbit: float  # of one node


@dataclass(frozen=True, slots=True)
class Layout:
    data: int
    tensor: int = 1
    pipeline: int = 1
    zero_stage: int = 0  # what the data ranks shard: 1 the optimizer, 2 the gradients too, 3 the weights too
    micro_batch: int = 1
    accumulation: int = 1
    recompute: str = "none"
    sequence_parallel: bool = False
    interleave: int = 1  # chunks of layers on each pipeline stage
