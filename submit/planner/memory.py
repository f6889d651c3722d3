"""How much memory the fullest GPU of a run needs.

Activations are counted tensor by tensor, after Korthikanti et al., "Reducing Activation Recomputation in
Large Transformer Models", and the model's state after Rajbhandari et al., "ZeRO".
"""

from math import ceil
from typing import NamedTuple

from slurm_plugin.profiles.catalogue import Card
from submit.planner.frameworks import Traits
from submit.planner.run import Layout, Training

GIB = 2**30
CONTEXT_GIB = 1.5  # the CUDA context and NCCL's buffers, which PyTorch's allocator does not see
HEADROOM = 0.15  # the part of a GPU that the planner leaves free

_SHARDED_STATE_BYTES = 16  # a 32-bit weight, its gradient, and Adam's two moments
_FP8_COPY_BYTES = 2  # Transformer Engine caches each weight in 8 bits, and its transpose
_UNFUSED_GELU_BYTES = 12  # three more tensors of the MLP's width, which autocast keeps in 32 bits


class Memory(NamedTuple):
    """In GiB, on one GPU."""

    state: float  # weights, gradients and the optimizer's
    activations: float
    logits: float
    buffers: float

    @property
    def peak_gib(self) -> float:
        return sum(self)

    def fits(self, card: Card, headroom: float = 0.0) -> bool:
        return self.peak_gib <= room_gib(card, headroom)


def room_gib(card: Card, headroom: float = 0.0) -> float:
    return card.memory_gib * card.usable_memory * (1 - headroom) - CONTEXT_GIB


def estimate_memory(training: Training, layout: Layout, traits: Traits) -> Memory:
    shape, tokens = training.shape, layout.micro_batch * training.sequence
    layers = ceil(shape.layers / layout.pipeline)
    if traits.balances_stages and layout.pipeline > 1:
        layers = ceil((shape.layers + shape.embedding_parameters / shape.layer_parameters) / layout.pipeline)
    kept, working = _layer_activation_bytes(training, layout, traits)
    logits = tokens * shape.vocab * logit_bytes(layout, traits)

    def stage(parameters: float, micro_batches_held: float, held_logits: float) -> Memory:
        state = _state_bytes(parameters / layout.tensor, training, layout, traits)
        activations = tokens * (micro_batches_held * layers * kept + working) * traits.activation_factor
        return Memory(state / GIB, activations / GIB, held_logits / GIB, traits.buffers_gib)

    if layout.pipeline == 1:
        return stage(shape.parameters, 1, logits)
    # Under 1F1B the first stage holds a micro-batch for every stage, and the last holds the logits.
    parameters = layers * shape.layer_parameters + shape.embedding_parameters
    held = min(layout.pipeline, layout.accumulation) * (
        1 + 1 / layout.interleave if layout.interleave > 1 else 1
    )
    return max(stage(parameters, held, 0), stage(parameters, 1, logits), key=sum)


def logit_bytes(layout: Layout, traits: Traits) -> float:
    """On one GPU, for each logit of its micro-batch."""
    if traits.splits_logits or layout.tensor == 1:
        return traits.logit_bytes / layout.tensor
    return traits.logit_bytes + traits.gathered_logit_bytes


def _state_bytes(parameters: float, training: Training, layout: Layout, traits: Traits) -> float:
    if training.precision == "fp32":
        weight, gradient, optimizer = 4.0, max(4.0, traits.gradient_bytes), 8.0
    else:
        weight, gradient, optimizer = traits.weight_bytes, traits.gradient_bytes, traits.optimizer_bytes
    if layout.zero_stage <= 1:
        trained = weight + gradient + optimizer / (layout.data if layout.zero_stage else 1)
    else:
        whole_weights = training.value_bytes if layout.zero_stage == 2 else 0
        trained = whole_weights + _SHARDED_STATE_BYTES / layout.data
    frozen = 0.0
    if training.lora_rank is not None:
        frozen = training.value_bytes / (layout.data if layout.zero_stage == 3 else 1)
    state = parameters * (training.trained_share * trained + frozen)
    if training.precision == "fp8" and layout.zero_stage < 3:
        state += parameters * _FP8_COPY_BYTES
    if layout.zero_stage < 2:
        return state
    # The layer in use, the one being fetched, and the embedding are whole, each with its gradient.
    shape = training.shape
    whole = (2 * shape.layer_parameters + shape.embedding_parameters) / layout.tensor
    return state + whole * training.value_bytes * (1 + training.trained_share)


def _layer_activation_bytes(training: Training, layout: Layout, traits: Traits) -> tuple[float, float]:
    """For one token: what a layer keeps until the backward pass, and what recomputing a layer adds."""
    shape, size = training.shape, training.value_bytes
    stream = shape.hidden / (layout.tensor if layout.sequence_parallel else 1)
    norms = stream * (4 * size + (0 if training.fused_norm else traits.unfused_norm_bytes))
    if traits.keeps_gathered_inputs and layout.pipeline == 1:
        norms += 2 * size * (shape.hidden - stream)
    linear = size * (shape.attention_width + (4 if shape.gated_mlp else 2) * shape.ffn) / layout.tensor
    if shape.unfused_gelu and not traits.fuses_norms:  # frameworks with their own kernels fuse both
        linear += _UNFUSED_GELU_BYTES * shape.ffn / layout.tensor
    if training.precision == "fp8":  # a linear layer keeps its input in one byte
        norms -= 2 * stream
        linear -= shape.ffn / layout.tensor
    scores = 0.0
    if not training.attention.startswith("flash"):
        scores = shape.heads * training.sequence * size * traits.score_copies / layout.tensor
    whole = norms + linear + scores
    if layout.recompute == "full":
        return size * stream, whole + scores
    if layout.recompute == "selective_op":
        # It keeps the output of the attention and of every second linear layer.
        widened = shape.attention_width - shape.query_width + (2 if shape.gated_mlp else 1) * shape.ffn
        outputs = widened / layout.tensor + 2 * stream
        return size * (stream + shape.query_width / layout.tensor + outputs / 2), whole + scores
    if layout.recompute == "selective":
        return norms + linear, 2 * scores
    return whole, scores
