"""The options of every command that runs a model."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from schedsampler.signatures import signature

if TYPE_CHECKING:
    from schedsampler.processes import Team
    from schedsampler.sampling.request import Request


@dataclass(frozen=True)
class ModelOptions:
    model: Annotated[
        str, Argument(help="A hub name, a pipeline folder, or 'exact' for the built-in offline model.")
    ] = "google/ddpm-cifar10-32"
    prompt: Annotated[list[str] | None, Option("--prompt", "-p", help="A prompt or class. Repeat it for several.")] = (
        None
    )
    prompts: Annotated[Path | None, Option("--prompts", help="A UTF-8 text file with one prompt on each line.")] = None
    arguments: Annotated[list[str] | None, Option("--set", help="A pipeline argument, such as guidance_scale=5.")] = (
        None
    )
    variant: Annotated[str | None, Option(help="Read this variant of the weight files, such as fp16.")] = None
    half: Annotated[bool, Option("--half", help="Run the networks in half precision.")] = False
    compile: Annotated[bool, Option("--compile", help="Compile the network: a slow start, then faster calls.")] = False
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Allow the model's own Python code to run.")
    ] = False
    safety_checker: Annotated[
        bool, Option(help="Keep the model's safety checker. An image that it blanks cannot be measured.")
    ] = True

    def load(self, seed: int, team: Team) -> tuple[Any, Request]:
        """The pipeline, and what to ask it for."""
        from schedsampler.sampling.loading import load_pipeline
        from schedsampler.sampling.options import parse_options
        from schedsampler.sampling.prompts import read_prompts
        from schedsampler.sampling.request import Request

        prompts = [*(self.prompt or ()), *(read_prompts(self.prompts) if self.prompts else ())]
        request = Request(seed, prompts, parse_options(self.arguments or ()))
        pipe = load_pipeline(
            self.model,
            team,
            variant=self.variant,
            half=self.half,
            compile=self.compile,
            trust_remote_code=self.trust_remote_code,
            safety_checker=self.safety_checker,
        )
        return pipe, request


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of `ModelOptions` in place of the command's first parameter."""
    shared = signature(ModelOptions).parameters
    _, *own = signature(command).parameters.values()

    @functools.wraps(command)
    def run(**values: Any) -> None:
        model = ModelOptions(**{name: values.pop(name) for name in shared})
        command(model, **values)

    vars(run)["__signature__"] = inspect.Signature([*own, *shared.values()])
    return run
