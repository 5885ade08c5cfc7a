"""Everything that decides what a training run produces, in groups by what it affects.

`--set` and `Options.preset` take any of these names. Each method and preset is a set of values for them. The defaults
are the `small` preset and the `plr` method.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from plr.core.errors import InputError, quoted
from plr.engine.manifest import Classifiers, Decoding
from plr.schemas.base import parse

Share = Annotated[float, Field(ge=0, lt=1)]


class _Group(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class NetworkOptions(_Group):
    """Which networks are trained, and the encoder that they share."""

    detector: Literal["actionformer", "bmn", "windows"] = "actionformer"
    # The edge model, or the paper's offset regression.
    refiner: Literal["edges", "paper"] = "edges"
    width: PositiveInt = 64
    position_encoding: bool = False
    # Stretch every video to this many rows.
    resize_rows: PositiveInt | None = None
    decoding: Decoding = Decoding()


class AttentionOptions(_Group):
    """The transformer blocks. BMN has none."""

    heads: PositiveInt = 4
    # One attention window for each pyramid level, in that level's rows.
    windows: tuple[PositiveInt, ...] = Field((19,) * 6, min_length=1)


class ActionFormerOptions(_Group):
    initial_positives: PositiveFloat = 100.0
    regression_weight: PositiveFloat = 1.0
    label_smoothing: Share = 0.0


class BmnOptions(_Group):
    # The map has spans of 1 to `durations` cells. None: cells just long enough for nearly all labelled segments.
    cell_rows: PositiveInt | None = None
    durations: PositiveInt = 48
    bins: PositiveInt = 8
    # Of the sequence that is sampled, the collapsed bins, and the map's convolutions.
    map_widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (32, 16, 8)


class WindowClassifierOptions(_Group):
    # Their lengths and hop in seconds, the filters of each stem, and windows a step.
    scales: tuple[Annotated[float, Field(gt=0, le=600)], ...] = Field((3.0, 5.0, 8.0), min_length=1, max_length=8)
    hop: Annotated[float, Field(gt=0, le=600)] = 1.0
    filters: PositiveInt = 16
    window_batch: int = Field(48, ge=2)


class OptimiserOptions(_Group):
    """How long, and in what steps, the networks learn."""

    seed: int = Field(0, ge=0, lt=2**32)
    # `steps` wins over `epochs`; `step_range` bounds the number that `epochs` gives.
    epochs: PositiveInt = 100
    steps: PositiveInt | None = None
    step_range: tuple[PositiveInt, PositiveInt] | None = (600, 1200)
    # For each row network. None: half the detector's steps, from 300 (unless `steps` is set) to 600.
    edge_steps: PositiveInt | None = None
    warmup_share: Share = 0.1
    # None: as many videos as make about two crops' worth of rows.
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat = 3e-3
    weight_decay: Share = 0.05
    # None: the paper's, 0.995 if under a third of the videos are labelled and otherwise 0.999.
    ema: Share | None = 0.99
    # Of the products in layers of width 256 or more. Weights, coordinates and losses stay in float32.
    precision: Literal["float32", "bfloat16"] = "float32"
    # torch.compile at a few padded lengths, with CUDA graphs on a GPU.
    compile: bool = False


class AugmentationOptions(_Group):
    crop_rows: PositiveInt = 640
    # Standard deviation of the log of the time scale.
    time_scaling: Share = 0.25
    time_mask: Share = 0.1
    channel_dropout: Share = 0.2
    feature_noise: float = Field(0.1, ge=0)


class DetectorOptions(WindowClassifierOptions, BmnOptions, ActionFormerOptions, AttentionOptions):
    """Those that only some detectors have."""


class FirstStage(AugmentationOptions, OptimiserOptions, DetectorOptions, NetworkOptions):
    """All that matters for learning from the labelled videos alone."""


class StudentOptions(_Group):
    """Stage 2, which runs if there are unlabelled videos to learn from or `student_steps` is set."""

    student_ema: Share = 0.99
    # Whether the decay ramps up as in stage 1, so that the teacher follows the student closely at first.
    student_ramp: bool = True
    # Whether the student sees twice the videos in crops of half the length, where segments are short enough.
    short_crops: bool = True
    # The student's views get this much more noise, a random gain on each channel (the standard deviation of
    # its log), and up to this multiple of the difference between two videos' mean features.
    student_noise: float = Field(0.2, ge=0)
    student_gain: Share = 0.2
    student_shift: float = Field(1.3, ge=0)


class PseudoLabelOptions(_Group):
    """How the teacher labels the unlabelled videos, and how often the student sees them."""

    student_epochs: PositiveInt | None = None
    # How many times the teacher labels. None: once an epoch, within the limits of `Schedule.round_steps`.
    rounds: PositiveInt | None = 4
    # Whether the teacher refines its detections.
    plsr: bool = True
    # Whether PLSR's class head learns from pseudo-labels as well as from the given ones.
    plsr_self_training: bool = True
    # The detector's score that makes a pseudo-label. None: by rank, with doubtful spans ignored.
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    # Where the coefficient of mIE ends, after starting at -1: `paper` at 1, and `to-zero` at 0.
    awl: Literal["off", "paper", "to-zero"] = "to-zero"


class ConfidenceOptions(_Group):
    # Boundary synthesis: the paper's K, sigma 1 and sigma 2. With no votes, a span is read once as it is.
    votes: int = Field(4, ge=0, le=64)
    vote_jitter: Share = 0.05
    vote_noise: Share = 0.01
    # At most this many more detectors are trained, each without one fold, to calibrate confidence.
    calibration_folds: int = Field(2, ge=0, le=4)


class Options(ConfidenceOptions, PseudoLabelOptions, StudentOptions, FirstStage):
    """Every option's value, as a run stores them. `preset` makes them from a user's choices."""

    method: Literal["plr", "paper", "mean-teacher", "supervised"] = "plr"
    # The most of the student's views that are of unlabelled videos. At 0 none of them is opened.
    unlabelled_share: Share = 0.67
    # The first that is set decides: `student_steps`, `steps`, then `student_epochs`, which count unlabelled videos.
    # Otherwise stage 2 is as long as stage 1, or as one such epoch.
    student_steps: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_method(cls, given: Any) -> Any:
        return METHODS.get(str(given.get("method")), {}) | given if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _fits(self) -> "Options":
        if self.width % 2:
            raise ValueError("width must be even")
        if self.detector != "bmn" and self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the number of heads")
        if not all(window % 2 for window in self.windows):
            raise ValueError("windows must be odd")
        if list(self.scales) != sorted(set(self.scales)):
            raise ValueError("scales must be in rising order")
        if self.detector == "windows" and (self.unlabelled_share or self.student_steps or self.resize_rows):
            raise ValueError("window classifiers learn from labels alone, at the signal's own rate")
        return self

    @property
    def classifiers(self) -> Classifiers | None:
        return Classifiers(scales=self.scales, hop=self.hop) if self.detector == "windows" else None

    @classmethod
    def preset(cls, name: str, /, **changes: Any) -> "Options":
        """A preset with some options changed. A change that would have no effect is refused."""
        if name not in PRESETS:
            raise InputError(f"there is no preset {name!r}; choose one of {quoted(PRESETS)}")
        if changes.get("detector") == "windows":
            if name != "small" or changes.get("method") in ("paper", "mean-teacher"):
                raise InputError("--detector windows has no other preset or method; leave those out")
            changes["method"] = "supervised"
        presets = BMN_PRESETS if changes.get("detector") == "bmn" else PRESETS
        options = parse(cls, presets[name] | changes)
        for names, unused, reason in options._unused():
            if unused and (given := [name for name in changes if name in names]):
                raise InputError(f"the option {given[0]} would have no effect, as {reason}; leave it out")
        return options

    def _unused(self) -> list[tuple[Iterable[str], object, str]]:
        """Options, whether the others leave them without effect, and why."""
        detector, supervised = self.detector, not self.unlabelled_share
        no_teacher = f"method {self.method} with unlabelled_share 0 makes no pseudo-labels"
        return [
            (ActionFormerOptions.model_fields, detector != "actionformer", "it is for --detector actionformer"),
            (BmnOptions.model_fields, detector != "bmn", "it is for --detector bmn"),
            (WindowClassifierOptions.model_fields, detector != "windows", "it is for --detector windows"),
            (AttentionOptions.model_fields, detector == "bmn", "BMN has no attention"),
            (["decoding"], detector == "windows", "window classifiers are decoded by the records' policy"),
            (["edge_steps"], self.refiner == "paper", "the paper's refiner has no edge model"),
            (PseudoLabelOptions.model_fields, supervised, no_teacher),
            (StudentOptions.model_fields, supervised and not self.student_steps, f"{no_teacher} and has no student"),
            (["epochs", "step_range", "student_epochs"], self.steps, "steps is set"),
            (["student_epochs"], self.student_steps, "student_steps is set"),
            (["short_crops"], self.batch_size or self.resize_rows, "batch_size or resize_rows is set"),
            (["vote_jitter", "vote_noise"], self.votes < 2, "fewer than two votes read a span undisturbed"),
        ]


_PAPER_EMA = {"ema": None, "student_ema": 0.999}
_NO_STUDENT_NOISE = {"student_noise": 0.0, "student_gain": 0.0, "student_shift": 0.0}
_PLAIN_STUDENT = {**_NO_STUDENT_NOISE, "short_crops": False, "plsr_self_training": False}
_PLAIN_TEACHER = {"rounds": None, "plsr": False, "threshold": 0.2, "awl": "off"}
_MEAN_TEACHER = {**_PLAIN_STUDENT, **_PLAIN_TEACHER, "unlabelled_share": 0.5, "student_ramp": False}
METHODS: dict[str, dict[str, Any]] = {
    "plr": {},
    "paper": {**_MEAN_TEACHER, **_PAPER_EMA, "refiner": "paper", "plsr": True, "awl": "paper"},
    "mean-teacher": _MEAN_TEACHER,
    "supervised": {**_PLAIN_STUDENT, "unlabelled_share": 0.0},
}

# Sizes are ActionFormer's; schedules and augmentation are the PLR paper's.
_PAPER = {**_PAPER_EMA, "step_range": None, "time_scaling": 0.15, "channel_dropout": 0.0, "feature_noise": 0.0}
PRESETS: dict[str, dict[str, Any]] = {
    "small": {},
    "thumos14": {
        **_PAPER,
        "width": 512,
        "crop_rows": 2304,
        "epochs": 40,
        "student_epochs": 40,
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
        "student_epochs": 15,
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
_BMN_EMA = {"ema": 0.99, "student_ema": 0.99}
_BMN_SIZES = {"width": 256, "bins": 32, "map_widths": (128, 512, 128), "cell_rows": 1}
_BMN = {**_PAPER, **_BMN_EMA, **_BMN_SIZES, "epochs": 30, "student_epochs": 15, "batch_size": 16, "weight_decay": 5e-3}
BMN_PRESETS: dict[str, dict[str, Any]] = {
    "small": _BMN_EMA,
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
