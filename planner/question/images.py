"""The images of a prompt, as tokens and as work for the model's vision encoder."""

from collections.abc import Mapping
from typing import Any

from planner.spec.errors import InputError
from planner.spec.model import Model
from planner.spec.workload import DEFAULT_IMAGE_SIZE, Images, Workload


def with_images(
    workload: Workload, model: Model, given: Mapping[str, Any]
) -> tuple[Workload, tuple[str, ...]]:
    """Apply --images and --image-size. Return the workload, and what was assumed."""
    if not (count := given["images"]):
        if count is None and given["image_size"]:
            raise InputError("is the size of images. Give --images.", option="image_size")
        return workload, ()
    if model.text_only or model.vision is None or given.get("trace"):
        raise InputError(_refusal(model), option="images")
    size = given["image_size"] or DEFAULT_IMAGE_SIZE
    pieces, each = model.vision.pieces(*map(int, size.split("x")))
    tokens = count * pieces * each
    if (longest := workload.longest + tokens) > model.max_context:
        cause = f"with their {tokens:,} tokens a request reaches {longest:,}, and {model.title}"
        raise InputError(f"{cause} takes at most {model.max_context:,}.", option="images")
    products, attention = (count * pieces * flops for flops in model.vision.flops(each))
    images = Images(
        count=count, size=size, tokens=tokens, product_flops=products, attention_flops=attention
    )
    lengths = ("input", "context", "longest", "longest_input")
    longer = {name: length + tokens for name in lengths if (length := getattr(workload, name))}
    note = f"Each image of {size} pixels adds {pieces * each:,} tokens to the prompt."
    if not given["image_size"]:
        note += " Set yours with --image-size."
    return workload.model_copy(update=longer | {"images": images}), (note,)


def _refusal(model: Model) -> str:
    if model.text_only:
        return "need the vision encoder that --text-only leaves out."
    if model.vision:
        return "cannot go with --trace, whose lengths are taken as they are."
    if model.multimodal:
        return (
            f"it is not known how {model.title} turns an image into tokens. "
            "Give its vision in a model file."
        )
    return f"{model.title} has no vision encoder."
