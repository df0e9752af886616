"""The feed-forward block, dense or with experts."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ._arrays import floats, integers, like
from ._buffer import Buffer
from ._convert import c_string, instance, position, read, setting, struct, unsigned
from ._device import Device
from ._elements import FLOAT32
from ._errors import InvalidArgumentError
from ._handle import using
from ._ledger import Work
from ._memory import span
from ._model import Model, Source
from ._native import ffi, lib
from ._point import Point, start
from ._round_trip import round_trip, tokens
from ._typed import typed
from ._weights import ExpertsStats, WeightHolder

_ACTIVATIONS = {
    "swiglu": lib.SLUICE_ACTIVATION_SWIGLU,
    "geglu": lib.SLUICE_ACTIVATION_GEGLU,
    "clamped_swiglu": lib.SLUICE_ACTIVATION_CLAMPED_SWIGLU,
}


@dataclass(frozen=True, kw_only=True, eq=False)
class FeedForwardTensors:
    """One layer's weights, each a model's tensor or an array of floats.

    `gate` and `up` are (experts, hidden, width), and `down` is (experts, width, hidden). A dense
    layer may lack the first length. Without `gate`, `up` has twice the rows, the gate's first. A
    bias has a value for each row of its tensor.
    """

    gate: Source | None = None
    up: Source
    down: Source
    gate_bias: Source | None = None
    up_bias: Source | None = None
    down_bias: Source | None = None


@dataclass(frozen=True)
class FeedForwardLayer:
    """One layer of a `FeedForward`. Call it on an array. `name` is that of its down projection."""

    name: str
    expert_count: int
    width: int
    hidden: int
    _owner: WeightHolder = field(repr=False)
    _index: int = field(repr=False)

    def __call__(
        self, x: Any, ids: Any = None, weights: Any = None, *, full_precision: bool = False
    ) -> Any:
        """Each token's sum of `weight * expert(x)` as float32, for an `x` of (..., width).

        `ids` and `weights` are a router's choices, of (..., choices). A dense layer needs neither.
        """
        array = tokens(self.name, x, self.width)
        batch = math.prod(array.shape[:-1])
        routing = self._routing(array.shape[:-1], ids, weights)

        def start(after: Point, y: Buffer, x: Buffer, *routed: Buffer) -> Point:
            choices = routing[0].shape[-1] if routing else 0
            return self.start(
                x,
                y,
                *routed,
                batch=batch,
                experts_per_token=choices,
                full_precision=full_precision,
                after=after,
            )

        return like(x, round_trip(self._owner._device, [array, *routing], array.shape, start))

    def _routing(self, token_shape: tuple[int, ...], ids: Any, weights: Any) -> list[Any]:
        """`ids` as int32 and `weights` as float32, or nothing for a dense layer."""
        name, count = self.name, self.expert_count
        if ids is None and weights is None and count == 1:
            return []
        if ids is None or weights is None:
            raise InvalidArgumentError(f"{name} has {count} experts; give both ids and weights")
        ids, weights = integers(f"ids for {name}", ids), floats(f"weights for {name}", weights)
        if ids.shape[:-1] != token_shape or ids.shape[-1:] in ((), (0,)):
            wanted = ", ".join([*map(str, token_shape), "choices"])
            raise InvalidArgumentError(
                f"ids for {name} has the shape {ids.shape}, and must have ({wanted}) to go with x"
            )
        if weights.shape != ids.shape:
            raise InvalidArgumentError(
                f"weights for {name} has the shape {weights.shape}, and ids has {ids.shape}"
            )
        if (unknown := ids[(ids < 0) | (ids >= count)]).size:
            raise InvalidArgumentError(f"ids names expert {unknown[0]}, and {name} has {count}")
        return [ids.astype("int32", order="C"), weights]

    def start(
        self,
        x: Buffer,
        y: Buffer,
        ids: Buffer | None = None,
        weights: Buffer | None = None,
        *,
        batch: int,
        experts_per_token: int = 0,
        full_precision: bool = False,
        after: Point | None = None,
    ) -> Point:
        """Starts the same on `batch` tokens that stay on the GPU. `ids` holds int32."""
        desc = struct(
            "sluice_feed_forward_batch",
            flags=lib.SLUICE_MATMUL_FULL_PRECISION if full_precision else 0,
            layer=self._index,
            batch=unsigned("batch", batch),
            experts_per_token=unsigned("experts_per_token", experts_per_token, 32),
            y=instance("y", y, Buffer)._handle.pointer,
        )
        source, choices = self._owner._handle, desc.batch * desc.experts_per_token
        handles = [source, y._handle]
        for role, buffer, kind, count in (
            ("x", x, FLOAT32, desc.batch * self.width),
            ("ids", ids, "int32", choices),
            ("weights", weights, FLOAT32, choices),
        ):
            if buffer is not None:
                instance(role, buffer, Buffer)
                buffer._check_operand(f"{role} for {self.name}", kind, 0, count)
                setattr(desc, role, buffer._handle.pointer)
                handles.append(buffer._handle)
        work, run = Work(source=source), lib.sluice_feed_forward_run
        point = start(self._owner._device, work, handles, after, run, source.pointer, desc)
        y._contents.record(0, 4 * desc.batch * self.width, FLOAT32)
        return point


class FeedForward(WeightHolder):
    """Feed-forward layers, whose most useful experts stay in `budget` bytes of GPU memory.

    `layers` lists their tensors, or is a GGUF model, of which it takes all blocks or the range
    `blocks`. Files do not state the `activation`. `alpha` and `limit` are for the clamped one, and
    are gpt-oss's by default. With `interleaved`, a fused tensor has the gate in its even rows.
    """

    def __init__(
        self,
        device: Device,
        layers: Model | Iterable[FeedForwardTensors],
        *,
        budget: int | None = None,
        blocks: range | None = None,
        activation: Literal["swiglu", "geglu", "clamped_swiglu"] = "swiglu",
        alpha: float | None = None,
        limit: float | None = None,
        interleaved: bool = False,
    ) -> None:
        if activation not in _ACTIVATIONS:
            raise InvalidArgumentError(
                f"activation is {activation!r}; it must be one of {', '.join(_ACTIVATIONS)}"
            )
        desc = struct(
            "sluice_feed_forward_desc",
            flags=lib.SLUICE_FEED_FORWARD_INTERLEAVED if interleaved else 0,
            budget=setting("budget", budget),
            activation=_ACTIVATIONS[activation],
            alpha=alpha or 0,
            limit=limit or 0,
        )
        for name, value in ("alpha", alpha), ("limit", limit):
            # C takes 0 for the default, and a tiny value rounds to that.
            if value is not None and getattr(desc, name) == 0:
                raise InvalidArgumentError(f"{name} is 0 as float32; leave it out for the default")
        super().__init__("feed_forward", device, [])
        with self._closed_on_error():
            if isinstance(layers, Model):
                self._names = self._create_from_model(desc, layers, blocks)
            elif blocks is None:
                self._names = self._create_from_tensors(desc, list(layers))
            else:
                raise InvalidArgumentError("blocks is only for a Model")

    def _create_from_model(self, desc: Any, model: Model, blocks: range | None) -> list[str]:
        blocks = _all_blocks(model) if blocks is None else instance("blocks", blocks, range)
        if blocks.step != 1:
            raise InvalidArgumentError(f"blocks is {blocks}; its step must be 1")
        desc.model, desc.layer_count = model._handle.pointer, len(blocks)
        desc.first_block = unsigned("the first of blocks", blocks.start)
        using([model._handle], lambda: self._create(desc))
        downs = (f"blk.{block}.ffn_down_exps.weight" for block in blocks)
        return [name if name in model else name.replace("_exps", "") for name in downs]

    def _create_from_tensors(self, desc: Any, layers: list[FeedForwardTensors]) -> list[str]:
        listed = ffi.new("sluice_feed_forward_layer[]", len(layers))
        names, pointed_to = [], []
        for index, layer in enumerate(layers):
            for role in fields(instance(f"layers[{index}]", layer, FeedForwardTensors)):
                if (source := getattr(layer, role.name)) is not None:
                    name, info, *parts = self._hold(f"layers[{index}].{role.name}", source)
                    setattr(listed[index], role.name, info)
                    pointed_to.append((info, parts))
                    if role.name == "down":
                        names.append(name)
        desc.layers, desc.layer_count = listed, len(layers)
        self._create(desc)
        return names

    def _hold(self, place: str, source: Source) -> tuple[str, Any, Any, Any]:
        """Gives its name, its description in C, and the memory which that points to."""
        tensor = typed(place, source)
        self._handle.holds.append(tensor.view)
        name, shape = c_string("name", tensor.name), ffi.new("uint64_t[]", tensor.shape)
        info = struct("sluice_tensor_info", name=name, shape=shape, dimension_count=len(shape))
        info.weight_type, (info.data, info.size) = tensor.weight_type.value, span(tensor.view)
        return tensor.name, info, name, shape

    def _create(self, desc: Any) -> None:
        self._handle.create(self, lib.sluice_feed_forward_create, desc)

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[FeedForwardLayer]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> FeedForwardLayer:
        index, shape = position("layer", index, len(self)), struct("sluice_feed_forward_shape")
        self._handle.call(lib.sluice_feed_forward_get_shape, index, shape)
        lengths = shape.expert_count, shape.width, shape.hidden
        return FeedForwardLayer(self._names[index], *lengths, self, index)

    def stats(self) -> ExpertsStats:
        """The bytes sent and saved, and the hits unless the budget holds every expert."""
        stats = struct("sluice_experts_stats")
        return read(ExpertsStats, self._handle.query(lib.sluice_feed_forward_get_stats, stats))


def _all_blocks(model: Model) -> range:
    metadata = model.metadata
    count = metadata.get(f"{metadata.get('general.architecture')}.block_count")
    if not isinstance(count, int):
        raise InvalidArgumentError(
            "the model does not state its number of blocks, as GGUF does; "
            "list its layers as FeedForwardTensors"
        )
    return range(count)
