"""The families of models whose layers opdock runs, and how they differ from Llama.

What a module shows by its own attributes needs no entry: biases, norms of q and k, norms after
attention and the MLP, experts, windows that vary by layer, and scales of attention and embeddings.
"""

from typing import Any, NamedTuple


class Family(NamedTuple):
    name: str
    models: tuple[str, ...]
    weight_offset: float = 0.0  # of its norms
    window_in_config: bool = False  # and not in the attention's module
    softcaps: bool = False  # its attention's scores

    @property
    def source(self) -> str:
        return f"transformers.models.{self.name}.modeling_{self.name}"


FAMILIES = (
    Family("llama", ("LlamaForCausalLM",)),
    Family("mistral", ("MistralForCausalLM",), window_in_config=True),
    Family("mixtral", ("MixtralForCausalLM",), window_in_config=True),
    Family("qwen2", ("Qwen2ForCausalLM",)),
    Family("qwen3", ("Qwen3ForCausalLM",)),
    Family("qwen3_moe", ("Qwen3MoeForCausalLM",)),
    Family("gemma2", ("Gemma2ForCausalLM",), weight_offset=1.0, softcaps=True),
    Family("gemma3", ("Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"), weight_offset=1.0),
)
_BY_SOURCE = {family.source: family for family in FAMILIES}


class UnsupportedError(Exception):
    """Says why transformers' own code must do the work."""


def family_of(module: Any) -> Family:
    """For a model, or for one of its layers."""
    kind = type(module)
    family = _BY_SOURCE.get(kind.__module__)
    if not family or not (kind.__name__ in family.models or kind.__name__.endswith("DecoderLayer")):
        raise UnsupportedError(f"{kind.__name__} is not a causal language model of a known family")
    return family
