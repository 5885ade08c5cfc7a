"""Everything that decides what a training run produces. A preset is a set of values for these fields."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from plr.core.errors import InputError, some
from plr.engine.manifest import Decoding
from plr.schemas import parse

Share = Annotated[float, Field(ge=0, lt=1)]


class Options(BaseModel):
    """The defaults are the `small` preset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # `paper` has the paper's refiner in place of the edge model.
    method: Literal["supervised", "paper"] = "supervised"
    detector: Literal["actionformer", "bmn"] = "actionformer"
    seed: int = Field(0, ge=0, lt=2**32)

    width: PositiveInt = 64
    heads: PositiveInt = 4
    # One attention window for each pyramid level, in that level's rows.
    windows: tuple[PositiveInt, ...] = Field((19,) * 6, min_length=1)
    position_encoding: bool = False
    # Stretch every video to this many rows.
    resize_rows: PositiveInt | None = None
    decoding: Decoding = Decoding()

    # BMN's map has spans of 1 to `durations` cells. None: cells just long enough for nearly all labelled segments.
    cell_rows: PositiveInt | None = None
    durations: PositiveInt = 48
    bins: PositiveInt = 8
    # Of the sequence that is sampled, the collapsed bins, and the map's convolutions.
    map_widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (32, 16, 8)

    # Boundary synthesis: the paper's K, sigma 1 and sigma 2.
    votes: PositiveInt = 4
    vote_jitter: Share = 0.05
    vote_noise: Share = 0.01
    # For each row network. None: half the detector's steps, from 300 (unless `steps` is set) to 600.
    edge_steps: PositiveInt | None = None
    # At most this many more detectors are trained, each without one fold, to calibrate confidence.
    calibration_folds: int = Field(2, ge=0, le=4)

    # `steps` wins over `epochs`; `step_range` bounds the number that `epochs` gives.
    epochs: PositiveInt = 100
    steps: PositiveInt | None = None
    step_range: tuple[PositiveInt, PositiveInt] | None = (600, 1200)
    warmup_share: Share = 0.1
    # None: as many videos as make about two crops' worth of rows.
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat = 3e-3
    weight_decay: Share = 0.05
    ema: Share = 0.99
    initial_positives: PositiveFloat = 100.0
    regression_weight: PositiveFloat = 1.0
    label_smoothing: Share = 0.0

    crop_rows: PositiveInt = 640
    # Standard deviation of the log of the time scale.
    time_scaling: Share = 0.25
    time_mask: Share = 0.1
    channel_dropout: Share = 0.2
    feature_noise: float = Field(0.1, ge=0)

    @model_validator(mode="after")
    def _fits(self) -> "Options":
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the number of heads")
        if not all(window % 2 for window in self.windows):
            raise ValueError("windows must be odd")
        return self

    @classmethod
    def preset(cls, name: str, /, **changes: Any) -> "Options":
        if name not in PRESETS:
            raise InputError(f"there is no preset {name!r}; choose one of {some(PRESETS)}")
        presets = BMN_PRESETS if changes.get("detector") == "bmn" else PRESETS
        return parse(cls, presets[name] | changes)


# Sizes are ActionFormer's; schedules and augmentation are the PLR paper's.
_PAPER = {"step_range": None, "ema": 0.999, "time_scaling": 0.15, "channel_dropout": 0.0, "feature_noise": 0.0}
PRESETS: dict[str, dict[str, Any]] = {
    "small": {},
    "thumos14": {
        **_PAPER,
        "width": 512,
        "crop_rows": 2304,
        "epochs": 40,
        "warmup_share": 10 / 40,
        "batch_size": 2,
        "learning_rate": 1e-4,
    },
    "activitynet": {
        **_PAPER,
        "width": 256,
        # The last level has 6 rows, so a window of 11 is global attention.
        "windows": (7, 7, 7, 7, 7, 11),
        "position_encoding": True,
        "resize_rows": 192,
        "crop_rows": 192,
        "epochs": 15,
        "warmup_share": 5 / 15,
        "batch_size": 16,
        "learning_rate": 1e-3,
        "initial_positives": 200.0,
        "regression_weight": 2.0,
        "label_smoothing": 0.1,
        "decoding": Decoding(nms_sigma=0.75, nms_per_class=False, keep=100, min_rows=0.001, vote_tiou=0.9),
    },
}

# Sizes are BMN's; lengths and schedules are the PLR paper's.
_BMN = {
    **_PAPER,
    "width": 256,
    "bins": 32,
    "map_widths": (128, 512, 128),
    "cell_rows": 1,
    "epochs": 30,
    "batch_size": 16,
    "weight_decay": 5e-3,
    "ema": 0.99,
}
BMN_PRESETS: dict[str, dict[str, Any]] = {
    "small": {},
    "thumos14": {
        **_BMN,
        "crop_rows": 256,
        "durations": 128,
        "learning_rate": 1e-3,
        "decoding": Decoding(nms_sigma=0.3),
    },
    "activitynet": {
        **_BMN,
        "resize_rows": 100,
        "crop_rows": 100,
        "durations": 100,
        "learning_rate": 4e-3,
        "decoding": Decoding(keep=100, vote_tiou=0.95),
    },
}
